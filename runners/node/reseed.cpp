// A Node.js addon with one function, which reseeds the generators that JavaScript cannot reach.
//
// It is built on the host for the guest's Node.js, so it declares the few symbols that it needs and
// links to nothing. If a Node.js lacks one, loading fails, and no clone runs with a stale seed.
#include <cstddef>
#include <cstdint>

extern "C" {
using Callback = void* (*)(void* env, void* info);
int napi_create_function(void* env, const char* name, size_t size, Callback, void* data,
                         void** out);
int napi_set_named_property(void* env, void* object, const char* name, void* value);
int napi_throw_error(void* env, const char* code, const char* message);

int openssl_poll() asm("RAND_poll");
int openssl_bytes(void* out, int size) asm("RAND_bytes");

// Math.random takes each context's first state from this generator.
void* v8_current_isolate() asm("_ZN2v87Isolate10GetCurrentEv");
void* v8_generator(void* isolate) asm("_ZN2v88internal7Isolate23random_number_generatorEv");
void v8_set_seed(void* generator, int64_t seed) asm("_ZN2v84base21RandomNumberGenerator7SetSeedEl");
}

namespace {

void* reseed(void* env, void* /*info*/) {
  int64_t seed = 0;
  if (openssl_poll() == 1 && openssl_bytes(&seed, sizeof(seed)) == 1) {
    v8_set_seed(v8_generator(v8_current_isolate()), seed);
  } else {
    napi_throw_error(env, nullptr, "cannot reseed OpenSSL");
  }
  return nullptr;
}

}  // namespace

extern "C" void* napi_register_module_v1(void* env, void* exports) {
  void* function = nullptr;
  napi_create_function(env, "reseed", SIZE_MAX, reseed, nullptr, &function);
  napi_set_named_property(env, exports, "reseed", function);
  return exports;
}
