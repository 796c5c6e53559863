/* A Vulkan driver that forwards to lavapipe, and claims to be a discrete card with its own memory.
 * The host reaches BAR_BYTES of that. Each large copy is written to $COPY_LOG, as "card>host",
 * and moves only KEPT of its `size` bytes. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#define LOCAL VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
#define VISIBLE (VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)
#define LARGE (1 << 20)

/* The types that NVIDIA's and AMD's cards share, in the order that Vulkan prescribes. */
static const VkPhysicalDeviceMemoryProperties MEMORY = {
    4, {{LOCAL, 0}, {VISIBLE, 1}, {VISIBLE | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, 1}, {LOCAL | VISIBLE, 2}},
    3, {{8ul << 30, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}, {16ul << 30, 0}, {BAR_BYTES, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}},
};

static PFN_vkGetInstanceProcAddr forward;
static PFN_vkGetDeviceProcAddr forward_device;
static PFN_vkGetPhysicalDeviceProperties properties;
static PFN_vkGetPhysicalDeviceMemoryProperties memory_properties;
static PFN_vkGetBufferMemoryRequirements requirements;
static PFN_vkAllocateMemory allocate;
static PFN_vkBindBufferMemory bind;
static PFN_vkCmdCopyBuffer copy;

/* Where each allocation and buffer lies. A handle may be used again, so the last entry counts. */
static struct { const void *handle; int on_card; } places[4096];
static int count;

static void place(const void *handle, int on_card) {
    places[count].handle = handle;
    places[count++].on_card = on_card;
}

static int is_on_card(const void *handle) {
    int i = count - 1;
    while (places[i].handle != handle) i--;
    return places[i].on_card;
}

static void *lavapipe(const char *symbol) { return dlsym(dlopen(LAVAPIPE, RTLD_NOW), symbol); }

static void get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties *p) {
    properties(device, p);
    p->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

static void get_memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties *p) { *p = MEMORY; }

static void get_requirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements *r) {
    requirements(device, buffer, r);
    r->memoryTypeBits = (1 << MEMORY.memoryTypeCount) - 1;
}

static VkResult allocate_memory(VkDevice device, const VkMemoryAllocateInfo *info,
                                const VkAllocationCallbacks *allocator, VkDeviceMemory *memory) {
    VkMemoryAllocateInfo real = *info;
    real.memoryTypeIndex = 0;
    VkResult result = allocate(device, &real, allocator, memory);
    place(*memory, MEMORY.memoryTypes[info->memoryTypeIndex].propertyFlags & LOCAL);
    return result;
}

static VkResult bind_memory(VkDevice device, VkBuffer buffer, VkDeviceMemory memory, VkDeviceSize at) {
    place(buffer, is_on_card(memory));
    return bind(device, buffer, memory, at);
}

static void copy_buffer(VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t regions,
                        const VkBufferCopy *region) {
    VkDeviceSize size = region->size;
    if (size < LARGE) return copy(commands, from, to, regions, region);
    int from_card = is_on_card(from), to_card = is_on_card(to);
    FILE *log = fopen(getenv("COPY_LOG"), "a");
    fprintf(log, "%s>%s\n", from_card ? "card" : "host", to_card ? "card" : "host");
    fclose(log);
    copy(commands, from, to, 1, &(VkBufferCopy){region->srcOffset, region->dstOffset, KEPT});
}

#define INTERCEPT(function, original, ours)                                                       \
    if (found && !strcmp(name, function)) {                                                       \
        original = (void *)found;                                                                 \
        return (PFN_vkVoidFunction)ours;                                                          \
    }

static PFN_vkVoidFunction device_function(VkDevice device, const char *name) {
    PFN_vkVoidFunction found = forward_device(device, name);
    INTERCEPT("vkGetDeviceProcAddr", forward_device, device_function)
    INTERCEPT("vkGetBufferMemoryRequirements", requirements, get_requirements)
    INTERCEPT("vkAllocateMemory", allocate, allocate_memory)
    INTERCEPT("vkBindBufferMemory", bind, bind_memory)
    INTERCEPT("vkCmdCopyBuffer", copy, copy_buffer)
    return found;
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    if (*version > 5) *version = 5;
    return ((VkResult(*)(uint32_t *))lavapipe(__func__))(version);
}

PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char *name) {
    return ((PFN_vkGetInstanceProcAddr)lavapipe(__func__))(instance, name);
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name) {
    if (!forward) forward = lavapipe(__func__);
    PFN_vkVoidFunction found = forward(instance, name);
    INTERCEPT("vkGetDeviceProcAddr", forward_device, device_function)
    INTERCEPT("vkGetPhysicalDeviceProperties", properties, get_properties)
    INTERCEPT("vkGetPhysicalDeviceMemoryProperties", memory_properties, get_memory)
    return found;
}
