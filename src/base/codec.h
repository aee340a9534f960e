// A compact binary form for plain structs, between programs that were built together.
//
// Numbers are little-endian; strings and containers start with a 32-bit count; a variant starts
// with its index; a struct is its fields in order, and a class is what its `fields` ties. Decoding
// is safe on hostile input: it allocates only in proportion to the bytes that are really there.
//
// The cache's manifests and a saved session's files are stored in this form, so it cannot change.
#pragma once

#include <bit>
#include <boost/mp11/algorithm.hpp>
#include <boost/pfr/core.hpp>
#include <chrono>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include "base/error.h"

namespace cloche {
namespace detail {

static_assert(std::endian::native == std::endian::little);

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;
template <class T>
concept Container = requires(T items) { items.clear(), items.begin(); };

// A map's own entries have constant keys.
template <class T>
struct Element {
  using Type = T;
};
template <class Key, class Value>
struct Element<std::pair<const Key, Value>> {
  using Type = std::pair<Key, Value>;
};

template <class T, class Visit>
void for_each_member(T& record, Visit visit) {
  const auto visit_all = [&](auto&... members) { (visit(members), ...); };
  if constexpr (requires { T::fields(record); }) {
    std::apply(visit_all, T::fields(record));
  } else if constexpr (requires { std::tuple_size<std::remove_const_t<T>>::value; }) {
    std::apply(visit_all, record);
  } else if constexpr (!std::is_empty_v<T>) {
    boost::pfr::for_each_field(record, visit);
  }
}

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
  void put(const std::chrono::nanoseconds& time) { put(time.count()); }
  template <Container T>
  void put(const T& items) {
    put(static_cast<uint32_t>(items.size()));
    for (const auto& item : items) put(item);
  }
  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <class T>
  void put(const std::shared_ptr<const T>& never_null) {
    put(*never_null);
  }
  template <class... Ts>
  void put(const std::variant<Ts...>& choice) {
    put(static_cast<uint8_t>(choice.index()));
    std::visit([this](const auto& value) { this->put(value); }, choice);
  }
  template <class T>
  void put(const T& record) {
    for_each_member(record, [this](const auto& value) { this->put(value); });
  }
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  template <Scalar T>
  void get(T& value) {
    const auto bytes = take(sizeof(T));
    std::memcpy(&value, bytes.data(), bytes.size());
    // Every enum that a guest can send has a last member named Count.
    if constexpr (requires { T::Count; }) expect(value < T::Count);
  }
  void get(bool& value) { value = next<uint8_t>() != 0; }
  void get(std::string& text) { text = take(next<uint32_t>()); }
  void get(std::chrono::nanoseconds& time) { time = std::chrono::nanoseconds(next<int64_t>()); }
  template <Container T>
  void get(T& items) {
    using Item = typename Element<typename T::value_type>::Type;
    static_assert(!std::is_empty_v<Item>);
    items.clear();
    for (auto count = next<uint32_t>(); count > 0; --count) items.insert(items.end(), next<Item>());
  }
  template <class T>
  void get(std::optional<T>& value) {
    value = next<bool>() ? std::optional(next<T>()) : std::nullopt;
  }
  template <class T>
  void get(std::shared_ptr<const T>& pointer) {
    pointer = std::make_shared<const T>(next<T>());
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
    for_each_member(record, [this](auto& value) { this->get(value); });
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
