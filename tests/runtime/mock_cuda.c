// A stand-in for libcuda.so.1 with three GPUs. It is built against NVIDIA's own cuda.h, so it reads
// our hand-declared structures as the real driver would, and passes them on as JSON.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda.h"

int (*mock_launch)(const char* json, void** params);
void (*mock_encode)(const char* json, CUtensorMap* map);
int mock_version = 13000, mock_unloads;
long mock_nvshmem_state;

typedef struct {
  int device;
  size_t size;
  char image[];  // up to its table of sections
} Module;

typedef struct {
  Module* module;
  char name[256];
  int device, max_shared, large_clusters;
} Function;

static __thread CUcontext stack[8];
static __thread int depth;

#define ORDINAL(context) ((int)(size_t)(context) - 1)
#define RETURN(target, value) return *(target) = (value), CUDA_SUCCESS
#define PRINT(...) end += sprintf(end, __VA_ARGS__)

CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { RETURN(version, mock_version); }
CUresult cuGetErrorString(CUresult error, const char** text) { RETURN(text, "mock failure"); }
CUresult cuDeviceGetCount(int* count) { RETURN(count, 3); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { RETURN(device, ordinal); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice d) { RETURN(out, (CUcontext)(d + 1L)); }
CUresult cuCtxGetCurrent(CUcontext* context) { RETURN(context, stack[depth]); }
CUresult cuCtxSetCurrent(CUcontext context) { RETURN(&stack[depth], context); }
CUresult cuCtxPushCurrent(CUcontext context) { RETURN(&stack[++depth], context); }
CUresult cuCtxPopCurrent(CUcontext* context) { RETURN(context, stack[depth--]); }
CUresult cuModuleLoadData(CUmodule* out, const void* image) {
  if (memcmp(image, "\177ELF", 4) != 0) return CUDA_ERROR_INVALID_IMAGE;
  size_t size = ((const Elf64_Ehdr*)image)->e_shoff;
  Module* module = malloc(sizeof(Module) + size);
  module->device = ORDINAL(stack[depth]);
  module->size = size;
  memcpy(module->image, image, size);
  RETURN(out, (CUmodule)module);
}
CUresult cuModuleUnload(CUmodule module) {
  free(module);
  RETURN(&mock_unloads, mock_unloads + 1);
}
CUresult cuModuleGetGlobal(CUdeviceptr* out, size_t* bytes, CUmodule module, const char* name) {
  if (strcmp(name, "nvshmemi_device_state_d") != 0) return CUDA_ERROR_NOT_FOUND;
  RETURN(out, (CUdeviceptr)&mock_nvshmem_state);
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  memcpy(to, (void*)from, bytes);
  return CUDA_SUCCESS;
}
CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache config) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) { return CUDA_SUCCESS; }
CUresult cuMemAllocAsync(CUdeviceptr* out, size_t bytes, CUstream stream) {
  RETURN(out, (CUdeviceptr)aligned_alloc(256, (bytes + 255) / 256 * 256));
}
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  free((void*)address);
  return CUDA_SUCCESS;
}

// One stream may be captured, into the graph of this number. It holds user objects until
// mock_destroy_graph.
long mock_captured_stream, mock_graph = 1;
static struct {
  CUhostFn destroy;
  void* data;
  long graph;
} objects[64];
static int object_count;

#undef cuStreamGetCaptureInfo_v2
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** nodes, size_t* count) {
  if ((long)stream != mock_captured_stream) RETURN(status, CU_STREAM_CAPTURE_STATUS_NONE);
  *id = mock_graph;
  *graph = (CUgraph)mock_graph;
  RETURN(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
}
CUresult cuUserObjectCreate(CUuserObject* out, void* data, CUhostFn destroy, unsigned references,
                            unsigned flags) {
  if (references != 1 || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) abort();
  objects[object_count].destroy = destroy;
  objects[object_count].data = data;
  RETURN(out, (CUuserObject)(long)object_count++);
}
CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned n, unsigned flags) {
  if (n != 1 || flags != CU_GRAPH_USER_OBJECT_MOVE) abort();
  RETURN(&objects[(long)object].graph, (long)graph);
}
void mock_destroy_graph(int graph) {
  for (int i = 0; i < object_count; ++i) {
    if (objects[i].graph == graph) objects[i].destroy(objects[i].data);
  }
}

// Triton's helpers link to these, but nothing calls them.
CUresult cuCtxGetLimit(size_t* value, CUlimit limit) { abort(); }
CUresult cuCtxSetLimit(CUlimit limit, size_t value) { abort(); }
CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr p) {
  abort();
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) { abort(); }

CUresult cuCtxGetDevice(CUdevice* device) {
  if (stack[depth] == NULL) return CUDA_ERROR_INVALID_CONTEXT;
  RETURN(device, ORDINAL(stack[depth]));
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) RETURN(value, 4);
  // The third GPU is a Blackwell.
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
    RETURN(value, device == 2 ? 10 : 9);
  if (attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) RETURN(value, 225 << 10);
  RETURN(value, 0);
}

CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char* name) {
  Function* function = calloc(1, sizeof(Function));
  snprintf(function->name, sizeof(function->name), "%s", name);
  function->module = (Module*)module;
  function->device = function->module->device;
  function->max_shared = 48 << 10;
  RETURN(out, (CUfunction)function);
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) RETURN(value, 512);
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) RETURN(value, 0);
  RETURN(value, ((Function*)handle)->max_shared);
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  Function* function = (Function*)handle;
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
    RETURN(&function->max_shared, value);
  }
  if (attribute != CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  RETURN(&function->large_clusters, value);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t shared) {
  RETURN(blocks, 2);
}

static char* PrintAttribute(char* end, const CUlaunchAttribute* attribute) {
  const CUlaunchAttributeValue* v = &attribute->value;
  switch (attribute->id) {
#define CASE(id, ...)                     \
  case CU_LAUNCH_ATTRIBUTE_##id:          \
    PRINT(", \"" #id "\": " __VA_ARGS__); \
    return end
    CASE(COOPERATIVE, "%d", v->cooperative);
    CASE(PROGRAMMATIC_STREAM_SERIALIZATION, "%d", v->programmaticStreamSerializationAllowed);
    CASE(CLUSTER_DIMENSION, "[%u, %u, %u]", v->clusterDim.x, v->clusterDim.y, v->clusterDim.z);
    CASE(PREFERRED_CLUSTER_DIMENSION, "[%u, %u, %u]", v->preferredClusterDim.x,
         v->preferredClusterDim.y, v->preferredClusterDim.z);
    CASE(CLUSTER_SCHEDULING_POLICY_PREFERENCE, "%d", v->clusterSchedulingPolicyPreference);
    CASE(PRIORITY, "%d", v->priority);
    CASE(MEM_SYNC_DOMAIN, "%d", v->memSyncDomain);
    CASE(MEM_SYNC_DOMAIN_MAP, "[%d, %d]", v->memSyncDomainMap.default_, v->memSyncDomainMap.remote);
    CASE(PREFERRED_SHARED_MEMORY_CARVEOUT, "%u", v->sharedMemCarveout);
    CASE(ACCESS_POLICY_WINDOW, "[%zu, %zu, %g, %d, %d]", (size_t)v->accessPolicyWindow.base_ptr,
         v->accessPolicyWindow.num_bytes, v->accessPolicyWindow.hitRatio,
         v->accessPolicyWindow.hitProp, v->accessPolicyWindow.missProp);
    CASE(PROGRAMMATIC_EVENT, "[%zu, %d, %d]", (size_t)v->programmaticEvent.event,
         v->programmaticEvent.flags, v->programmaticEvent.triggerAtBlockStart);
    CASE(LAUNCH_COMPLETION_EVENT, "[%zu, %d]", (size_t)v->launchCompletionEvent.event,
         v->launchCompletionEvent.flags);
    default:  // newer than the oldest Triton's header
      PRINT(", \"%d\": %d", attribute->id, v->cooperative);
      return end;
  }
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction handle, void** params, void** extra) {
  Function* function = (Function*)handle;
  if (ORDINAL(stack[depth]) != function->device) return CUDA_ERROR_INVALID_HANDLE;
  if ((int)c->sharedMemBytes > function->max_shared) return CUDA_ERROR_INVALID_VALUE;
  Dl_info caller;
  dladdr(__builtin_return_address(0), &caller);
  char json[4096], *end = json;
  PRINT("{\"name\": \"%s\", \"device\": %d, \"stream\": %zu, \"shared\": %u, \"caller\": \"%s\", ",
        function->name, function->device, (size_t)c->hStream, c->sharedMemBytes,
        strrchr(caller.dli_fname, '/') + 1);
  PRINT("\"image\": [%zu, %zu], ", (size_t)function->module->image, function->module->size);
  PRINT("\"grid\": [%u, %u, %u], ", c->gridDimX, c->gridDimY, c->gridDimZ);
  PRINT("\"block\": [%u, %u, %u], ", c->blockDimX, c->blockDimY, c->blockDimZ);
  PRINT("\"large_clusters\": %d", function->large_clusters);
  for (unsigned i = 0; i < c->numAttrs; ++i) end = PrintAttribute(end, &c->attrs[i]);
  PRINT("}");
  return mock_launch ? mock_launch(json, params) : CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* dims, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if (stack[depth] == NULL) return CUDA_ERROR_INVALID_CONTEXT;
  if ((size_t)map % 64 != 0) return CUDA_ERROR_INVALID_VALUE;
  char json[1024], *end = json;
#define ARRAY(values, count)                                                               \
  PRINT("[");                                                                              \
  for (unsigned i = 0; i < (count); ++i) PRINT("%s%zu", i ? ", " : "", (size_t)values[i]); \
  PRINT("], ")
  PRINT("[%d, %zu, ", type, (size_t)address);
  ARRAY(dims, rank);
  ARRAY(strides, rank - 1);
  ARRAY(box, rank);
  ARRAY(steps, rank);
  PRINT("%d, %d, %d, %d]", interleave, swizzle, promotion, fill);
  mock_encode(json, map);
  return CUDA_SUCCESS;
}
