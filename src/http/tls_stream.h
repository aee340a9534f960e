#pragma once

#include "http/tls.h"
#include "io/mutex.h"
#include "io/stream.h"

namespace cloche::http {

// TLS on top of any stream, which must outlive it.
class TlsStream : public Stream {
 public:
  TlsStream(Stream& inner, const TlsContext& context);

  // Call `accept` or `connect` first. The server's certificate must be for `host`.
  Task<> accept();
  Task<> connect(std::string host);

  Task<std::string> read() override;
  Task<> write(std::string_view bytes) override;
  Task<> close_write() override;
  void close_read() override { inner_.close_read(); }
  void reset() override { inner_.reset(); }

  // The name in the peer's verified certificate: its common name, or else its first DNS or URI
  // name.
  [[nodiscard]] std::optional<std::string> peer_name() const;

 private:
  // Repeats an OpenSSL call until it needs no more input. Zero is the end of the input.
  Task<int> complete(std::function<int()> call);
  Task<> flush();

  Stream& inner_;
  std::shared_ptr<SSL> tls_;
  Mutex writing_;
};

}  // namespace cloche::http
