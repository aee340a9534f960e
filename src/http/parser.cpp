#include "http/parser.h"

// clang-format off: Boost 1.81 uses std::exchange without including it.
#include <utility>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/core/buffers_range.hpp>
// clang-format on

#include "base/text.h"

namespace cloche::http {
namespace {

namespace beast = boost::beast::http;

// Beast's own string body reserves all of the Content-Length, which the peer chooses.
// NOLINTBEGIN(readability-identifier-naming, readability-convert-member-functions-to-static)
struct PieceBody {
  using value_type = std::string;

  struct reader {
    reader(const auto& /*head*/, std::string& piece) : piece(piece) {}
    void init(const auto& /*length*/, boost::system::error_code& error) { error = {}; }
    size_t put(const auto& buffers, boost::system::error_code& error) {
      error = {};
      for (const auto buffer : boost::beast::buffers_range_ref(buffers))
        piece.append(static_cast<const char*>(buffer.data()), buffer.size());
      return boost::asio::buffer_size(buffers);
    }
    void finish(boost::system::error_code& error) { error = {}; }

    std::string& piece;
  };
};
// NOLINTEND(readability-identifier-naming, readability-convert-member-functions-to-static)

template <bool kIsRequest>
class BeastParser final : public Parser {
 public:
  explicit BeastParser(size_t largest_head) {
    parser_.header_limit(largest_head);
    parser_.body_limit(UINT64_MAX);
  }

  void expect_no_body() override { parser_.skip(true); }

  Step put(std::string_view bytes) override {
    // Beast aborts if it is given the start of the last chunk twice, with less than "0\r\n\r\n".
    if (awaits_chunk_head_ && !bytes.empty() && bytes.size() < 5) return {Outcome::NeedsMore, 0};
    boost::system::error_code error;
    size_t used = 0;
    try {
      if (!bytes.empty())
        used = parser_.put(boost::asio::buffer(bytes.data(), bytes.size()), error);
    } catch (const std::length_error&) {
      error = beast::error::header_limit;
    }
    if (bytes.empty() && !parser_.got_some()) return {};
    if (bytes.empty()) parser_.put_eof(error);
    awaits_chunk_head_ = error == beast::error::need_more && has_head() && parser_.chunked();
    if (error == beast::error::need_more) return {Outcome::NeedsMore, used};
    if (error == beast::error::header_limit) return {Outcome::HeadTooLarge, used};
    return error ? Step{Outcome::Malformed, used, error.message()} : Step{Outcome::Parsed, used};
  }
  [[nodiscard]] bool has_head() const override { return parser_.is_header_done(); }
  [[nodiscard]] bool is_done() const override { return parser_.is_done(); }
  [[nodiscard]] bool has_body() const override { return !parser_.get().body().empty(); }
  std::string take_body() override { return std::exchange(parser_.get().body(), {}); }

  [[nodiscard]] Head head() const override {
    const auto& message = parser_.get();
    Head head{.is_http_1_0 = message.version() < 11, .keep_alive = parser_.keep_alive()};
    if constexpr (kIsRequest) {
      head.method = std::string(message.method_string());
      head.target = std::string(message.target());
    } else {
      head.status = static_cast<int>(message.result_int());
    }
    if (const auto length = parser_.content_length()) head.content_length = *length;
    for (const auto& field : message) {
      const auto& [name, value] = head.lines.emplace_back(field.name_string(), field.value());
      const auto [entry, is_new] = head.fields.try_emplace(lowercase(name));
      entry->second += (is_new ? "" : ", ") + value;
    }
    return head;
  }

 private:
  beast::parser<kIsRequest, PieceBody> parser_;
  bool awaits_chunk_head_ = false;
};

}  // namespace

std::string Head::field(const std::string& name) const {
  const auto found = fields.find(name);
  return found == fields.end() ? "" : found->second;
}

void Head::remove_lines(std::string_view name) {
  std::erase_if(lines, [&](const auto& line) { return lowercase(line.first) == name; });
}

void Head::replace_lines(std::string_view name, std::string value) {
  remove_lines(lowercase(name));
  lines.emplace_back(name, std::move(value));
}

std::string Head::media_type() const {
  return lowercase(trim(split(field("content-type"), ';')[0]));
}

bool Head::has_clear_length() const {
  if (!fields.contains("transfer-encoding")) return true;
  return lowercase(field("transfer-encoding")) == "chunked" && !is_http_1_0 &&
         !fields.contains("content-length");
}

std::unique_ptr<Parser> Parser::make(MessageKind kind, size_t largest_head) {
  if (kind == MessageKind::Request) return std::make_unique<BeastParser<true>>(largest_head);
  return std::make_unique<BeastParser<false>>(largest_head);
}

std::string_view reason_phrase(int status) {
  return beast::obsolete_reason(static_cast<beast::status>(status));
}

}  // namespace cloche::http
