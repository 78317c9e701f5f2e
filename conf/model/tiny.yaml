# A small random model for smoke runs; it needs no download.
defaults: [smollm2_135m, _self_]

name: tiny-random
