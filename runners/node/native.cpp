// A Node.js addon for the few things that JavaScript cannot do.
//
// It is built on the host for the guest's Node.js, so it declares the few symbols that it needs and
// links to nothing but the C library. If a Node.js lacks one, loading fails, and no clone runs with
// a stale seed.
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>

extern "C" {
using Callback = void* (*)(void* env, void* info);
int napi_create_function(void* env, const char* name, size_t size, Callback, void* data,
                         void** out);
int napi_set_named_property(void* env, void* object, const char* name, void* value);
int napi_get_cb_info(void* env, void* info, size_t* count, void** args, void** self, void** data);
int napi_get_value_int32(void* env, void* value, int32_t* out);
int napi_create_int32(void* env, int32_t value, void** out);
int napi_get_uv_event_loop(void* env, void** loop);
int napi_throw_error(void* env, const char* code, const char* message);

int openssl_poll() asm("RAND_poll");
int openssl_bytes(void* out, int size) asm("RAND_bytes");

// Math.random takes each context's first state from this generator.
void* v8_current_isolate() asm("_ZN2v87Isolate10GetCurrentEv");
void* v8_generator(void* isolate) asm("_ZN2v88internal7Isolate23random_number_generatorEv");
void v8_set_seed(void* generator, int64_t seed) asm("_ZN2v84base21RandomNumberGenerator7SetSeedEl");
// These make it take a state again. Which of the last two exists depends on V8's version.
void** v8_current_context(void* isolate) asm("_ZN2v87Isolate17GetCurrentContextEv");
[[gnu::weak]] void v8_reset_random(void* context) asm(
    "_ZN2v88internal10MathRandom12ResetContextENS0_7ContextE");
[[gnu::weak]] void v8_reset_tagged_random(void* context) asm(
    "_ZN2v88internal10MathRandom12ResetContextENS0_6TaggedINS0_7ContextEEE");
}

namespace {

// reseed(): for the generators of OpenSSL and V8.
void* reseed(void* env, void* /*info*/) {
  int64_t seed = 0;
  if (openssl_poll() == 1 && openssl_bytes(&seed, sizeof(seed)) == 1) {
    v8_set_seed(v8_generator(v8_current_isolate()), seed);
  } else {
    napi_throw_error(env, nullptr, "cannot reseed OpenSSL");
  }
  return nullptr;
}

// restartRandom(): Math.random forgets its state, and the batch that it has drawn.
void* restart_random(void* env, void* /*info*/) {
  auto* reset = &v8_reset_random != nullptr ? &v8_reset_random : &v8_reset_tagged_random;
  if (reset != nullptr) {
    reset(*v8_current_context(v8_current_isolate()));
  } else {
    napi_throw_error(env, nullptr, "cannot reseed Math.random");
  }
  return nullptr;
}

// dup2(from, to)
void* duplicate(void* env, void* info) {
  std::array<void*, 2> args{};
  size_t count = args.size();
  int32_t from = -1;
  int32_t to = -1;
  napi_get_cb_info(env, info, &count, args.data(), nullptr, nullptr);
  napi_get_value_int32(env, args.front(), &from);
  napi_get_value_int32(env, args.back(), &to);
  if (dup2(from, to) < 0) napi_throw_error(env, nullptr, "cannot move a descriptor");
  return nullptr;
}

// connectToHost(): a blocking socket for one tool call, or -1.
void* connect_to_host(void* env, void* /*info*/) {
  const sockaddr_un address{AF_UNIX, "/run/cloche/session/calls"};
  int line = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (line >= 0 &&
      connect(line, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) < 0) {
    close(line);
    line = -1;
  }
  void* result = nullptr;
  napi_create_int32(env, line, &result);
  return result;
}

// The start of uv_loop_t, which is public, and the same in every libuv 1.x.
struct Loop {
  void* data;
  unsigned active_handles;
  std::array<void*, 2> handle_queue;
  unsigned active_requests;
};

// activeRequests(): how many file operations, lookups, writes and thread pool jobs are under way.
void* active_requests(void* env, void* /*info*/) {
  void* loop = nullptr;
  napi_get_uv_event_loop(env, &loop);
  void* result = nullptr;
  napi_create_int32(env, static_cast<int32_t>(static_cast<Loop*>(loop)->active_requests), &result);
  return result;
}

}  // namespace

extern "C" void* napi_register_module_v1(void* env, void* exports) {
  const auto offer = [&](const char* name, Callback callback) {
    void* function = nullptr;
    napi_create_function(env, name, SIZE_MAX, callback, nullptr, &function);
    napi_set_named_property(env, exports, name, function);
  };
  offer("reseed", reseed);
  offer("restartRandom", restart_random);
  offer("dup2", duplicate);
  offer("connectToHost", connect_to_host);
  offer("activeRequests", active_requests);
  return exports;
}
