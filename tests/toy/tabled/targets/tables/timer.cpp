// The model has two products. TABLED_HOOK is a shell command to run before each answer.
#include <dlfcn.h>

#include <cstdlib>
#include <iostream>
#include <sstream>
#include <vector>

int main(int argc, char ** argv) {
    std::vector<int> tests;
    std::istringstream sizes(argv[argc - 1]);
    for (std::string n; std::getline(sizes, n, ','); tests.push_back(std::stoi(n))) {
        std::cout << (tests.empty() ? "[" : ", ") << "{\"prompt\": " << n << ", \"generated\": 0, \"depth\": 0}";
    }
    std::cout << "]" << std::endl;
    for (std::string line; std::getline(std::cin, line); ) {
        if (getenv("TABLED_HOOK") && system(getenv("TABLED_HOOK"))) {
            return 1;
        }
        const int n = tests[std::stoi(line)];
        double seconds = 0;
        std::string costs;
        for (int m : {64, 512}) {
            const std::string call = "m=" + std::to_string(m) + " n=" + std::to_string(n);
            void * library = RTLD_DEFAULT;
            if (size_t at = line.find(call + "\t"); at != line.npos) {
                at += call.size() + 1;
                library = dlopen(line.substr(at, line.find('\t', at) - at).c_str(), RTLD_NOW);
            }
            seconds += reinterpret_cast<double (*)(int, int)>(dlsym(library, "_Z18seconds_of_productii"))(m, n);
            costs += (costs.empty() ? "\"" : ", \"") + call + "\": " + std::to_string(m);
        }
        std::cout << "{\"distance\": 0, \"costs\": {" << costs << "}, \"seconds\": [" << seconds << "]}" << std::endl;
    }
}
