// Bytes that the front end for E2B takes from a client, or from a guest.
#include <boost/json/parse.hpp>

#include "api/json/exact.h"
#include "http/gzip.h"
#include "http/multipart.h"
#include "server/e2b/connect.h"
#include "server/e2b/execution_lines.h"
#include "targets.h"

namespace cloche::fuzz {
namespace {

void check_multipart(std::string_view input) {
  const auto parts_in = [&](bool is_cut) {
    http::MultipartReader reader(R"(multipart/form-data; boundary="b")");
    std::string parts;
    bool is_in_part = false;
    const auto take = [&](std::string_view bytes) {
      reader.feed(bytes);
      while (const auto piece = reader.next()) {
        ensure(is_in_part != piece->filename.has_value(), "each part begins once");
        is_in_part = !piece->is_last;
        parts += cat(piece->filename.value_or(""), piece->content, is_in_part ? "" : "|");
      }
    };
    is_cut ? in_pieces(input, take) : take(input);
    reader.finish();
    ensure(!is_in_part, "a whole body ends its last part");
    return parts;
  };
  ensure(parts_in(false) == parts_in(true), "it makes no difference where a body is cut");
}

void check_gzip(std::string_view input) {
  http::GzipReader reader;
  in_pieces(input, [&](std::string_view bytes) {
    reader.feed(std::string(bytes));
    for (std::string piece; !(piece = reader.next()).empty();)
      ensure(piece.size() <= kChunk, "the pieces are small");
  });
  reader.finish();
}

void check_envelopes(std::string_view input) {
  std::string bytes;
  in_pieces(input, [&](std::string_view piece) {
    bytes += piece;
    while (const auto message = server::e2b::take_message(bytes)) {
      std::string again = server::e2b::envelope(*message);
      ensure(server::e2b::take_message(again) && again.empty(), "an envelope has its true size");
    }
  });
}

void check_display(std::string_view input) {
  Result result;
  result.displays.emplace_back(input);
  const std::string line = server::e2b::outcome_lines(result, Language::Python);
  ensure(line.empty() || line.find('\n') == line.size() - 1, "a display is one line");
  boost::json::parse_options deeper;
  deeper.max_depth += 1;
  ensure(line.empty() || boost::json::parse(line, {}, deeper).at("type") == "result",
         "it is a result");

  // Boost rounds a number differently when it is near the end of the text.
  const auto as_usual = [](std::string_view text) {
    boost::system::error_code malformed;
    return to_text(boost::json::parse(cat(text, std::string(64, ' ')), malformed));
  };
  ensure(as_usual(to_text(parse_exactly(input))) == as_usual(input),
         "passing it on changes nothing");
}

void check_time(std::string_view input) {
  ensure(!std::isnan(server::e2b::parse_time(std::string(input))), "a time is a number");
}

}  // namespace

std::vector<Target> from_e2b() {
  using namespace std::string_literals;
  const std::string part = "--b\r\nContent-Disposition: form-data; filename=\"a;\\\"%22\"\r\n\r\n";
  const std::string gzip = "\x1f\x8b\x08\0\0\0\0\0\0\3\xcb\xc8\4\0\xac\x2a\x93\xd8\2\0\0\0"s;
  return {{"multipart", check_multipart, {part + "\r\n--a\r\n" + part + "\r\n--b--\r\n"}},
          {"gzip", check_gzip, {gzip + gzip}},
          {"envelopes", check_envelopes, {"\0\0\0\0\7{\"a\":1}\0\0\0\0\2{}"s}},
          {"display", check_display, {R"({"text/plain": "'a\\\"{'", "x": [1.0, {"a": "}"}]})"}},
          {"time", check_time, {"2026-01-31T23:59:59.5+01:00"}}};
}

}  // namespace cloche::fuzz
