"""HIP, CUDA, Vulkan, the CPU and the emulator behind one protocol."""
