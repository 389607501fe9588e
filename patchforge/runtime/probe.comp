#version 450
// The smallest shader. `doctor` compiles it, to see that glslc works.

layout(local_size_x = 1) in;
layout(binding = 0) buffer Values { float values[]; };

void main() {
    values[gl_GlobalInvocationID.x] += 1.0;
}
