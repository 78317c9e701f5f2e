# @package _global_
defaults:
  - override /rollout: branch

env:
  _target_: rlenvs.code_review.CodeReview
  tasks: null # your own, in JSON Lines; null is the built-in programs
  sandbox: bubblewrap # or process, which does not isolate submitted code
  workers: 4 # episodes that may step at once

audit: # fewer than usual, since each episode really runs tests
  episodes: 120
  exploit_episodes: 30
