# @package _global_
env:
  _target_: rlenvs.suites.TextArena
  id: TicTacToe-v0
  kwargs: {} # the game's own, as in +env.kwargs.max_turns=5
  moves: null # for constrained decoding; null is those that the game's board lists, if any
  opponent: null # a function from its transcript to its reply, as module.name; null moves at random
  partial_credit: false # with one player: the game's own reward, and not only 1 for a win
  max_steps: null # null lets a game reach its own limit, or else is 100

wrappers:
  parse:
    _target_: rlenvs.suites.ParseMove
  history:
    turns: null # 0 is far cheaper, where the board shows the whole state
