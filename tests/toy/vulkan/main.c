// Doubles four numbers with a shader, and prints what test-backend-ops or llama-bench would.
// Like ggml, it takes a software device only when that is named. With TOY_NO_GPU it takes none.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#include "ggml/src/ggml-vulkan/ggml-vulkan.cpp"

#define INFO(Type, TYPE, ...) &(Vk##Type##Info){.sType = VK_STRUCTURE_TYPE_##TYPE##_INFO, __VA_ARGS__}

static const uint32_t code[] =
#include "scale.inc"
;

static const float * doubled(VkPhysicalDevice physical, const float * given, size_t bytes) {
    const float priority = 1;
    VkDevice device;
    vkCreateDevice(physical, INFO(DeviceCreate, DEVICE_CREATE, .queueCreateInfoCount = 1,
        .pQueueCreateInfos = INFO(DeviceQueueCreate, DEVICE_QUEUE_CREATE, .queueCount = 1, .pQueuePriorities = &priority)),
        NULL, &device);

    // A software device has one kind of memory, which the host sees.
    VkBuffer buffer;
    VkDeviceMemory memory;
    void * values;
    vkCreateBuffer(device, INFO(BufferCreate, BUFFER_CREATE, .size = bytes, .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT), NULL, &buffer);
    vkAllocateMemory(device, INFO(MemoryAllocate, MEMORY_ALLOCATE, .allocationSize = 4096), NULL, &memory);
    vkBindBufferMemory(device, buffer, memory, 0);
    vkMapMemory(device, memory, 0, bytes, 0, &values);
    memcpy(values, given, bytes);

    const VkDescriptorType storage = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
    VkDescriptorSetLayout set_layout;
    VkDescriptorPool pool;
    VkDescriptorSet set;
    vkCreateDescriptorSetLayout(device, INFO(DescriptorSetLayoutCreate, DESCRIPTOR_SET_LAYOUT_CREATE, .bindingCount = 1,
        .pBindings = &(VkDescriptorSetLayoutBinding){0, storage, 1, VK_SHADER_STAGE_COMPUTE_BIT}), NULL, &set_layout);
    vkCreateDescriptorPool(device, INFO(DescriptorPoolCreate, DESCRIPTOR_POOL_CREATE, .maxSets = 1, .poolSizeCount = 1,
        .pPoolSizes = &(VkDescriptorPoolSize){storage, 1}), NULL, &pool);
    vkAllocateDescriptorSets(device, INFO(DescriptorSetAllocate, DESCRIPTOR_SET_ALLOCATE, .descriptorPool = pool,
        .descriptorSetCount = 1, .pSetLayouts = &set_layout), &set);
    vkUpdateDescriptorSets(device, 1, &(VkWriteDescriptorSet){VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, .dstSet = set,
        .descriptorCount = 1, .descriptorType = storage, .pBufferInfo = &(VkDescriptorBufferInfo){buffer, 0, bytes}}, 0, NULL);

    VkShaderModule module;
    VkPipelineLayout layout;
    VkPipeline pipeline;
    vkCreateShaderModule(device, INFO(ShaderModuleCreate, SHADER_MODULE_CREATE, .codeSize = sizeof code, .pCode = code), NULL, &module);
    vkCreatePipelineLayout(device, INFO(PipelineLayoutCreate, PIPELINE_LAYOUT_CREATE, .setLayoutCount = 1, .pSetLayouts = &set_layout), NULL, &layout);
    vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, INFO(ComputePipelineCreate, COMPUTE_PIPELINE_CREATE, .layout = layout,
        .stage = *INFO(PipelineShaderStageCreate, PIPELINE_SHADER_STAGE_CREATE, .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = module, .pName = "main")),
        NULL, &pipeline);

    ggml_vk_create_pipeline_func(&pipeline, sizeof code, code);

    VkCommandPool commands;
    VkCommandBuffer work;
    VkQueue queue;
    vkCreateCommandPool(device, INFO(CommandPoolCreate, COMMAND_POOL_CREATE), NULL, &commands);
    vkAllocateCommandBuffers(device, INFO(CommandBufferAllocate, COMMAND_BUFFER_ALLOCATE, .commandPool = commands, .commandBufferCount = 1), &work);
    vkBeginCommandBuffer(work, INFO(CommandBufferBegin, COMMAND_BUFFER_BEGIN));
    vkCmdBindPipeline(work, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdBindDescriptorSets(work, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 0, NULL);
    ggml_vk_dispatch_pipeline(&pipeline, work);
    vkEndCommandBuffer(work);
    vkGetDeviceQueue(device, 0, 0, &queue);
    vkQueueSubmit(queue, 1, INFO(Submit, SUBMIT, .commandBufferCount = 1, .pCommandBuffers = &work), VK_NULL_HANDLE);
    vkQueueWaitIdle(queue);
    return values;
}

int main(int argc, char ** argv) {
    const float given[4] = {1, 2, 3, 4};
    const float * result = NULL;
    if (getenv("GGML_VK_VISIBLE_DEVICES") && !getenv("TOY_NO_GPU")) {
        VkInstance instance;
        VkPhysicalDevice physical;
        vkCreateInstance(INFO(InstanceCreate, INSTANCE_CREATE), NULL, &instance);
        vkEnumeratePhysicalDevices(instance, &(uint32_t){1}, &physical);
        result = doubled(physical, given, sizeof given);
    }
    if (argc < 2 || strcmp(argv[1], "test") != 0) {
        printf("{\"model_type\": \"toy\", \"gpu_info\": \"%s\", ", result ? "llvmpipe" : "");
        printf("\"n_prompt\": 4, \"n_gen\": 0, \"avg_ns\": 1, \"avg_ts\": 100}\n");
        return 0;
    }
    const int cases = result ? 4 : 0;
    int passed = 0;
    for (int n = 0; n < cases; ++n) {
        const int ok = result[n] == 2 * given[n];
        passed += ok;
        printf("  SCALE(n=%d): %s\n", n, ok ? "OK" : "FAIL");
    }
    printf("  %d/%d tests passed\n%d/1 backends passed\n", passed, cases, passed == cases);
    return passed != cases;
}
