# Adds terms for style and keywords, so that their effect can be studied.
defaults:
  - default
  - presets/shaped@_here_: ${env}
