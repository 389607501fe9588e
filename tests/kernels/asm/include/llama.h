// With ggml/src, this marks a llama.cpp.
