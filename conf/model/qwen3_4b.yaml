defaults: [smollm2_135m, _self_]

name: Qwen/Qwen3-4B-Instruct-2507
