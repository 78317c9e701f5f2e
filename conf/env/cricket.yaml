# @package _global_
defaults:
  - override /rollout: branch

env:
  _target_: rlenvs.cricket.Cricket
  team: herons # herons, jackals, otters, vipers, or a team in the Cricsheet download
  rival: jackals
  tools: core # or all
  opponent: heuristic # or cricsheet, llm_live, llm_cached
  cricsheet: null # a Cricsheet JSON download, to play by its league's odds and with its teams
  llm: # for llm_live; llm_cached needs only the answers
    answers: outputs/opponent_answers.jsonl
    url: null # of an OpenAI-compatible endpoint, such as http://127.0.0.1:8000/v1
    model: null
    key_variable: OPENAI_API_KEY
    timeout: 120
    retries: 5
    max_tokens: 256
    workers: 4
    extra: {}
