# Adds terms for style and keywords, so that their effect can be studied.
defaults:
  - default
  - presets/shaped@_here_: ${env}
  - optional presets/shaped_for_rollout@_here_: ${env}_${rollout}
