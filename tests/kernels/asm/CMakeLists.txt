file(GLOB units "ggml/src/ggml-cuda/*.cu")
