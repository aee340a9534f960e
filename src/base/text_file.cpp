#include "base/text_file.h"

#include <iconv.h>

#include <array>
#include <boost/algorithm/string/replace.hpp>

namespace cloche {
namespace {

using namespace std::string_view_literals;

struct ByteOrderMark {
  std::string_view bytes;
  const char* encoding;
};

// UTF-32LE comes before UTF-16LE, whose mark is its prefix.
constexpr std::array kWideMarks = {
    ByteOrderMark{"\xff\xfe\0\0"sv, "UTF-32LE"},
    ByteOrderMark{"\0\0\xfe\xff"sv, "UTF-32BE"},
    ByteOrderMark{"\xff\xfe"sv, "UTF-16LE"},
    ByteOrderMark{"\xfe\xff"sv, "UTF-16BE"},
};

std::optional<std::string> convert(std::string bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) return std::nullopt;
  std::string text(2 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(text.size() - out_left);
  return in_left == 0 ? std::optional(text) : std::nullopt;
}

}  // namespace

std::string read_text(int fd, std::string_view label, size_t limit, Fault fault) {
  const size_t widest = 4 * (limit + 1);
  std::string text = read_all(fd, widest + 1);
  for (const auto& [mark, encoding] : kWideMarks) {
    if (!text.starts_with(mark) || text.size() > widest) continue;
    auto converted = convert(text.substr(mark.size()), encoding);
    if (!converted) fail(fault, label, " is not valid ", encoding, "; save it as UTF-8");
    text = std::move(*converted);
    break;
  }
  text.erase(0, text.size() - without_bom(text).size());
  if (text.size() <= widest && text.find('\0') != std::string::npos) {
    fail(fault, label, " holds NUL bytes, so it is binary, or UTF-16 without a byte-order mark; ",
         "give text saved as UTF-8");
  }
  if (text.size() > limit) {
    fail(fault, label, " is over the limit of ", limit, " bytes; make it smaller");
  }
  return text;
}

Fd open_text_file(const fs::path& path, Fault fault) {
  const std::string label = quote(path.native());
  Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail(fault, "cannot read ", label, ": ", describe_errno(errno), "; check the path");
  if (S_ISDIR(status_of(file.get()).st_mode)) fail(fault, label, " is a directory; name a file");
  return file;
}

std::string read_text_file(const fs::path& path, size_t limit, Fault fault) {
  return read_text(open_text_file(path, fault).get(), quote(path.native()), limit, fault);
}

std::string without_carriage_returns(std::string_view text) {
  return boost::replace_all_copy(std::string(text), "\r\n", "\n");
}

}  // namespace cloche
