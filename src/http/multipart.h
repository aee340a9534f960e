// Splits a body of the type multipart/form-data into its parts, piece by piece.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace cloche::http {

// Everything here throws InvalidRequest.
class MultipartReader {
 public:
  struct Piece {
    std::optional<std::string> filename;  // Set if a part begins. It is "" for a plain field.
    std::string name;                     // Of the field, if a part begins.
    std::string content;
    bool is_last = false;  // Of its part.
  };

  explicit MultipartReader(std::string_view content_type);

  void feed(std::string_view bytes) { buffer_ += bytes; }
  // Nothing if it needs more input.
  std::optional<Piece> next();
  void finish() const;

 private:
  enum class Place : uint8_t { Preamble, Head, Content, Epilogue };

  std::optional<Piece> read_head();

  std::string delimiter_;
  std::string buffer_ = "\r\n";  // The first delimiter has no line break before it.
  Place place_ = Place::Preamble;
};

}  // namespace cloche::http
