// Where ggml makes and dispatches a pipeline. main.c includes this, so it is C.
static void ggml_vk_create_pipeline_func(const VkPipeline * pipeline, size_t spv_size, const void * spv_data) {
}

static void ggml_vk_dispatch_pipeline(const VkPipeline * pipeline, VkCommandBuffer work) {
    vkCmdDispatch(work, 1, 1, 1);
}
