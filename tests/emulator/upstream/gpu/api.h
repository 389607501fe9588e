#pragma once

enum Operation { OP_SCALE, OP_REVERSE, OP_SUM, OP_SHIFT };

extern "C" bool supports(Operation operation, int n);
extern "C" void compute(Operation operation, const int * x, int * y, int n);

void scale(const int * x, int * y, int n);
void reverse(const int * x, int * y, int n);
void sum(const int * x, int * y, int n);
void shift(const int * x, int * y, int n);
