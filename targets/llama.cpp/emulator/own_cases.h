// Goes above test-backend-ops.cpp in a real build, and puts the user's cases in the place of its own.
//
// PATCHFORGE_CASES is `list`, or a line for each case: the class and the parameters of the one that it comes from, and
// then the names and values of those to change.
#pragma once

#include <cstdlib>
#include <iostream>
#include <typeinfo>

#include "values.h"

namespace own_cases {

inline std::map<const void *, std::string> values_of;

inline void starts(const void * test) { parameters::values = values_of[test]; }

inline std::string named(const std::string & spelled) {
    return spelled + (parameters::values.empty() ? "" : ",values=" + parameters::values);
}

template <typename Cases>
Cases from(Cases (*make)()) {
    std::istringstream lines(getenv("PATCHFORGE_CASES") ? getenv("PATCHFORGE_CASES") : "");
    if (lines.str() == "list") {
        for (const auto & test : make()) {
            test->eval(nullptr, nullptr, "no operation", nullptr);
            std::cout << "\npatchforge-case\t" << test->current_op_name << '\t' << test->vars() << '\t' << typeid(*test).name();
        }
        std::cout << std::endl;
        exit(0);
    }
    Cases own;
    for (std::string line; std::getline(lines, line); ) {
        std::istringstream fields(line);
        std::string maker, origin;
        std::getline(std::getline(fields, maker, '\t'), origin, '\t');
        std::map<std::string, std::string> changes;
        for (std::string name; fields >> name; ) {
            fields >> changes[name];
        }
        for (auto & test : make()) {
            if (typeid(*test).name() == maker && test->vars() == origin) {
                if (!parameters::set(*test, changes)) {
                    puts("the case cannot take these parameters");
                    exit(1);
                }
                values_of[test.get()] = parameters::values;
                own.push_back(std::move(test));
                break;
            }
        }
    }
    return own;
}

} // namespace own_cases
