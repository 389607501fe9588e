// The products that the benchmarks time, ours and the peers'.
#include <patchforge/timing.h>

#include <numeric>

// Dense, or each token goes to `used` different experts.
struct Work {
    int tokens, N, K, experts = 0, used = 0;
    const char * group = "";

    std::string name() const {
        return group + harness::format(experts ? "gather, %d token%s" : "%d row%s", tokens, tokens == 1 ? "" : "s");
    }
    std::string shape() const { return (experts ? harness::format("%d of %d x ", used, experts) : "") + harness::format("%dx%d", N, K); }

    std::vector<uint32_t> routing() const {
        harness::Random random{1};
        std::vector<uint32_t> order(experts), chosen;
        std::iota(order.begin(), order.end(), 0);
        for (int pair = 0; pair < tokens * used; ++pair) {
            const int taken = pair % used;
            std::swap(order[taken], order[taken + random.below(experts - taken)]);
            chosen.push_back(order[taken]);
        }
        return chosen;
    }
};

inline std::vector<Work> row_works() {
    std::vector<Work> works;
    // gpt-oss-20b and a dense model of 8B.
    for (const int rows : {1, 2, 4, 8, 16, 512}) {
        for (const auto & [N, K] : {std::pair{4096, 2880}, {2880, 4096}, {4096, 4096}, {14336, 4096}, {4096, 14336}, {201088, 2880}}) {
            works.push_back({rows, N, K});
        }
    }
    for (const int tokens : {1, 32, 512}) {
        works.push_back({tokens, 2880, 2880, 32, 4});
    }
    // The longest rows of a dense model of 7B, which are split among more lanes.
    for (const int rows : {1, 3}) {
        works.push_back({rows, 3584, 18944, 0, 0, "long, "});
    }
    // Other models' shapes. Do not choose a kernel's constants by these: they show whether the choice carries over.
    for (const int rows : {1, 3, 6, 12, 48, 200}) {
        for (const auto & [N, K] : {std::pair{1536, 1536}, {5120, 5120}, {9728, 2560}, {4608, 20480}, {8192, 28672}}) {
            works.push_back({rows, N, K, 0, 0, "other, "});
        }
    }
    for (const int tokens : {1, 32, 512}) {
        works.push_back({tokens, 768, 2048, 128, 8, "other, "});
        works.push_back({tokens, 2048, 768, 128, 8, "other, "});
    }
    return works;
}
