// Exports each width of the page hasher that this CPU can run, widest first, as (pages, hashes) => void.
#include "lanes.h"

// The little of Node-API that is used, so that building needs no headers of Node's. Its ABI is stable, and 0 is success.
typedef void *napi_env, *napi_value;
int napi_get_cb_info(napi_env, void *call, size_t *count, napi_value *arguments, napi_value *self, void **data);
int napi_get_buffer_info(napi_env, napi_value, void **bytes, size_t *length);
int napi_create_function(napi_env, const char *, size_t, napi_value (*)(napi_env, void *), void *data, napi_value *);
int napi_set_named_property(napi_env, napi_value, const char *name, napi_value);
int napi_throw_range_error(napi_env, const char *code, const char *message);

static napi_value hash_pages(napi_env env, void *call) {
  napi_value arguments[2];
  size_t count = 2, pages_length, hashes_length;
  void *hasher, *pages, *hashes;
  if (napi_get_cb_info(env, call, &count, arguments, NULL, &hasher) ||
      napi_get_buffer_info(env, arguments[0], &pages, &pages_length) ||
      napi_get_buffer_info(env, arguments[1], &hashes, &hashes_length) || pages_length % PAGE_BYTES != 0 ||
      hashes_length != pages_length / PAGE_BYTES * HASH_BYTES) {
    napi_throw_range_error(env, NULL, "Expected whole pages, and room for one hash each.");
  } else {
    ((page_hasher *)hasher)(pages, pages_length / PAGE_BYTES, hashes);
  }
  return NULL;
}

static void add(napi_env env, napi_value exports, const char *name, page_hasher *hasher) {
  napi_value function;
  if (!napi_create_function(env, NULL, 0, hash_pages, (void *)hasher, &function))
    napi_set_named_property(env, exports, name, function);
}

__attribute__((visibility("default"))) napi_value napi_register_module_v1(napi_env env, napi_value exports) {
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f")) add(env, exports, "avx512", hash_pages_avx512);
  if (__builtin_cpu_supports("avx2")) add(env, exports, "avx2", hash_pages_avx2);
  return exports;
}
