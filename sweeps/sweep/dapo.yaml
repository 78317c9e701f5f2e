# @package _global_
# From GRPO to DAPO, a technique at a time; each option of `technique` includes those before it.
algo: {epochs: 2} # with one pass over a batch, nothing would ever be clipped

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      +technique: 0_grpo,1_no_kl,2_overlong,3_clip_higher,4_token_loss,5_refills
      seed: 0,1,2
