defaults:
  - openenv@_here_
