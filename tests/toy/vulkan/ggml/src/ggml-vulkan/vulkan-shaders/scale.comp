#version 450
#extension GL_EXT_control_flow_attributes : enable

#include "factor.glsl"

layout(local_size_x = 1) in;
layout(binding = 0) buffer Values { float values[]; };

void main() {
    [[unroll]] for (uint i = 0; i < 4; ++i) {
        values[i] = values[i] * factor();
    }
}
