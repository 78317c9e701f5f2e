# Any other key goes to TRL's GRPOConfig, as in +engine.use_vllm=true.
_target_: algos.engines.Trl
