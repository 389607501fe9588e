// Takes the place of a kernel, or of a function that returns nothing and whose unit is not loaded.
#pragma once

namespace emulator { void stand_in_for(const char * symbol, const void * caller); }

#define STAND_IN(symbol) extern "C" void symbol() { emulator::stand_in_for(#symbol, __builtin_return_address(0)); }
