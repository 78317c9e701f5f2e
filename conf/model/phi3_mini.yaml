defaults: [smollm2_135m, _self_]

name: microsoft/Phi-3-mini-4k-instruct
