#include "product.cpp"
