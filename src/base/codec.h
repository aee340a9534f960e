// A compact binary form for plain structs, between programs that were built together.
//
// Numbers are little-endian; strings and vectors start with a 32-bit count; a variant starts with
// its index; a struct is its fields in order. Decoding is safe on hostile input: it allocates only
// in proportion to the bytes that are really there.
#pragma once

#include <bit>
#include <boost/mp11/algorithm.hpp>
#include <boost/pfr/core.hpp>
#include <cstring>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.h"

namespace cloche {
namespace detail {

static_assert(std::endian::native == std::endian::little);

template <class T>
concept Scalar = std::is_integral_v<T> || std::is_enum_v<T>;

class Encoder {
 public:
  std::string bytes;

  template <Scalar T>
  void put(const T& value) {
    bytes.append(std::bit_cast<std::array<char, sizeof(T)>>(value).data(), sizeof(T));
  }
  void put(const std::string& text) {
    put(static_cast<uint32_t>(text.size()));
    bytes += text;
  }
  template <class T>
  void put(const std::vector<T>& items) {
    put(static_cast<uint32_t>(items.size()));
    for (const T& item : items) put(item);
  }
  template <class... Ts>
  void put(const std::variant<Ts...>& choice) {
    put(static_cast<uint8_t>(choice.index()));
    std::visit([this](const auto& value) { this->put(value); }, choice);
  }
  template <class T>
  void put(const T& record) {
    if constexpr (!std::is_empty_v<T>) {
      boost::pfr::for_each_field(record, [this](const auto& value) { this->put(value); });
    }
  }
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  template <Scalar T>
  void get(T& value) {
    const auto bytes = take(sizeof(T));
    std::memcpy(&value, bytes.data(), bytes.size());
    // An enum that travels has a last member named Count.
    if constexpr (std::is_enum_v<T>) expect(value < T::Count);
  }
  void get(bool& value) { value = next<uint8_t>() != 0; }
  void get(std::string& text) { text = take(next<uint32_t>()); }
  template <class T>
  void get(std::vector<T>& items) {
    static_assert(!std::is_empty_v<T>);
    for (auto count = next<uint32_t>(); count > 0; --count) items.push_back(next<T>());
  }
  template <class... Ts>
  void get(std::variant<Ts...>& choice) {
    const auto index = next<uint8_t>();
    expect(index < sizeof...(Ts));
    boost::mp11::mp_with_index<sizeof...(Ts)>(
        index, [&](auto i) { this->get(choice.template emplace<i>()); });
  }
  template <class T>
  void get(T& record) {
    if constexpr (!std::is_empty_v<T>) {
      boost::pfr::for_each_field(record, [this](auto& value) { this->get(value); });
    }
  }

  template <class T>
  T next() {
    T value{};
    get(value);
    return value;
  }
  void expect_end() const { expect(rest_.empty()); }

 private:
  static void expect(bool condition) {
    if (!condition) fail(Fault::GuestFailure, "the sandbox sent a malformed message");
  }
  std::string_view take(size_t size) {
    expect(size <= rest_.size());
    const auto taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace detail

template <class T>
std::string encode(const T& value) {
  detail::Encoder encoder;
  encoder.put(value);
  return std::move(encoder.bytes);
}

template <class T>
T decode(std::string_view bytes) {
  detail::Decoder decoder(bytes);
  T value = decoder.next<T>();
  decoder.expect_end();
  return value;
}

}  // namespace cloche
