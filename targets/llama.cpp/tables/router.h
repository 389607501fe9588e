// The timer takes the place of some functions of ggml's GPU backend, and hands each call to that or to a variant of it.
#pragma once

#include <map>
#include <string>

namespace router {

// For a call in the words below, the shared library that gets it. The backend itself gets all others.
extern std::map<std::string, std::string> routes;

// The calls so far, such as `kernel=mmq type=q4_0 m=4096 k=4096 n=32 experts=0 used=0`, each with a guess of its time.
extern std::map<std::string, double> costs;

// In the batch that is being run.
extern int tokens;

} // namespace router
