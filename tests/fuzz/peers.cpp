#include "peers.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <memory>

namespace cloche::fuzz {
namespace {

std::unique_ptr<SSL, void (*)(SSL*)> peer_in_memory() {
  static SSL_CTX* const context = SSL_CTX_new(TLS_method());
  SSL* peer = SSL_new(context);
  SSL_set_bio(peer, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  return {peer, SSL_free};
}

}  // namespace

std::string hello_to(const char* name) {
  const auto client = peer_in_memory();
  if (name != nullptr) SSL_set_tlsext_host_name(client.get(), name);
  SSL_connect(client.get());
  std::string bytes(BIO_ctrl_pending(SSL_get_wbio(client.get())), '\0');
  BIO_read(SSL_get_wbio(client.get()), bytes.data(), static_cast<int>(bytes.size()));
  return bytes;
}

std::string name_seen_by_server(std::string_view records) {
  const auto server = peer_in_memory();
  BIO_write(SSL_get_rbio(server.get()), records.data(), static_cast<int>(records.size()));
  SSL_accept(server.get());
  ERR_clear_error();
  const char* name = SSL_get_servername(server.get(), TLSEXT_NAMETYPE_host_name);
  return name != nullptr ? name : "";
}

std::vector<std::string> hosts_seen_by_server(std::string_view bytes) {
  namespace web = boost::beast::http;
  std::vector<std::string> hosts;
  boost::system::error_code error;
  while (!error && !bytes.empty()) {
    web::request_parser<web::string_body> parser;
    while (!error && !bytes.empty() && !parser.is_done())
      bytes.remove_prefix(parser.put(boost::asio::buffer(bytes), error));
    if (!parser.is_header_done()) break;
    if (const auto host = parser.get().find("host"); host != parser.get().end())
      hosts.emplace_back(host->value());
  }
  return hosts;
}

}  // namespace cloche::fuzz
