weights:
  invalid: -1.0 # scripted play takes over, so a small charge would beat most legal calls
