// Decompresses a body whose Content-Encoding is gzip, piece by piece.
#pragma once

#include <memory>
#include <string>

struct z_stream_s;

namespace cloche::http {

// Its methods throw InvalidRequest.
class GzipReader {
 public:
  GzipReader();
  GzipReader(const GzipReader&) = delete;
  ~GzipReader();

  // Call this only once `next` has returned "".
  void feed(std::string bytes);
  // A piece of bounded size; "" if it needs more input.
  std::string next();
  void finish() const;

 private:
  std::unique_ptr<z_stream_s> stream_;
  std::string input_;
  bool is_whole_ = false;
};

}  // namespace cloche::http
