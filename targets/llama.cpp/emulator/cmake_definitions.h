#pragma once

// Newer trees have CMake say which types of K and V get a vector kernel for attention. These are its defaults.
#define GGML_CUDA_FA_QUANTS "q4_0-q4_0,q8_0-q8_0,f16-f16,bf16-bf16,f8_e4m3-f8_e4m3"
#define ATTENTION_PAIR(K, V) constexpr bool GGML_CUDA_FA_##K##_##V = attention::K && attention::K == attention::V;
#define ATTENTION_PAIRS(K)                                                                        \
    ATTENTION_PAIR(K, Q4_0) ATTENTION_PAIR(K, Q4_1) ATTENTION_PAIR(K, Q5_0) ATTENTION_PAIR(K, Q5_1) \
    ATTENTION_PAIR(K, Q8_0) ATTENTION_PAIR(K, BF16) ATTENTION_PAIR(K, F16) ATTENTION_PAIR(K, F8_E4M3)

namespace attention {
enum { Q4_1 = 0, Q5_0 = 0, Q5_1 = 0, Q4_0, Q8_0, BF16, F16, F8_E4M3 };
}

ATTENTION_PAIRS(Q4_0) ATTENTION_PAIRS(Q4_1) ATTENTION_PAIRS(Q5_0) ATTENTION_PAIRS(Q5_1)
ATTENTION_PAIRS(Q8_0) ATTENTION_PAIRS(BF16) ATTENTION_PAIRS(F16) ATTENTION_PAIRS(F8_E4M3)
