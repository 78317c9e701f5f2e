weights:
  invalid: -1.0 # scripted play takes over, so a small charge would beat a wrong fix
