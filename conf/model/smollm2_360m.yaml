defaults: [smollm2_135m, _self_]

name: HuggingFaceTB/SmolLM2-360M-Instruct
