// A Vulkan loader for GPUs that CI does not have, compiled against the real headers.
// PRETEND_DEVICES has a letter for each device to list. With `!` it crashes.
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

typedef struct {
    char letter;
    const char * name;
    VkPhysicalDeviceType type;
    VkDriverId driver;
    uint8_t uuid;
    int64_t render_minor;
    VkBool32 has_16_bit_storage;
} Device;

static const Device devices[] = {
    {'r', "Radeon 8060S (RADV GFX1151)", VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, VK_DRIVER_ID_MESA_RADV, 0xaa, 128, 1},
    {'a', "Radeon 8060S", VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, VK_DRIVER_ID_AMD_OPEN_SOURCE, 0xaa, 128, 1},
    {'n', "NVIDIA H100", VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_DRIVER_ID_NVIDIA_PROPRIETARY, 0xbb, 129, 1},
    {'o', "Old Intel", VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA, 0xcc, 130, 0},
    {'v', "Virtio", VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, VK_DRIVER_ID_MESA_VENUS, 0xdd, 131, 1},
    {'l', "llvmpipe", VK_PHYSICAL_DEVICE_TYPE_CPU, VK_DRIVER_ID_MESA_LLVMPIPE, 0xee, 0, 1},
};

VkResult vkCreateInstance(const VkInstanceCreateInfo * wanted, const VkAllocationCallbacks * allocator, VkInstance * instance) {
    if (strchr(getenv("PRETEND_DEVICES"), '!')) {
        abort();
    }
    return wanted->pApplicationInfo->apiVersion == VK_API_VERSION_1_2 ? VK_SUCCESS : VK_ERROR_INCOMPATIBLE_DRIVER;
}

VkResult vkEnumeratePhysicalDevices(VkInstance instance, uint32_t * count, VkPhysicalDevice * handles) {
    const char * letters = getenv("PRETEND_DEVICES");
    *count = strlen(letters);
    for (uint32_t index = 0; handles && index < *count; ++index) {
        const Device * device = devices;
        while (device->letter != letters[index]) {
            ++device;
        }
        handles[index] = (VkPhysicalDevice) device;
    }
    return VK_SUCCESS;
}

void vkGetPhysicalDeviceProperties2(VkPhysicalDevice handle, VkPhysicalDeviceProperties2 * all) {
    const Device * device = (const Device *) handle;
    all->properties.deviceType = device->type;
    strcpy(all->properties.deviceName, device->name);
    for (VkBaseOutStructure * next = all->pNext; next; next = next->pNext) {
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES) {
            memset(((VkPhysicalDeviceIDProperties *) next)->deviceUUID, device->uuid, VK_UUID_SIZE);
        } else if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES) {
            ((VkPhysicalDeviceDriverProperties *) next)->driverID = device->driver;
            strcpy(((VkPhysicalDeviceDriverProperties *) next)->driverInfo, "1.0");
        } else if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRM_PROPERTIES_EXT) {
            ((VkPhysicalDeviceDrmPropertiesEXT *) next)->hasRender = device->render_minor > 0;
            ((VkPhysicalDeviceDrmPropertiesEXT *) next)->renderMinor = device->render_minor;
        }
    }
}

void vkGetPhysicalDeviceFeatures2(VkPhysicalDevice handle, VkPhysicalDeviceFeatures2 * all) {
    ((VkPhysicalDeviceVulkan11Features *) all->pNext)->storageBuffer16BitAccess = ((const Device *) handle)->has_16_bit_storage;
}

void vkGetPhysicalDeviceMemoryProperties(VkPhysicalDevice handle, VkPhysicalDeviceMemoryProperties * memory) {
    memory->memoryHeapCount = 2;
    memory->memoryHeaps[0] = (VkMemoryHeap){1 << 30, 0};
    memory->memoryHeaps[1] = (VkMemoryHeap){1 << 29, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT};
}
