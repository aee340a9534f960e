#include "http/certificate_authority.h"

#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/random.h"

namespace cloche::http {
namespace {

constexpr long kDay = 86'400;
constexpr long kValidSeconds = 390 * kDay;  // Longer than any session.
constexpr size_t kMostIssued = 64;

using Key = std::shared_ptr<EVP_PKEY>;
using Certificate = std::shared_ptr<X509>;
using Buffer = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Extensions = std::initializer_list<std::pair<int, std::string>>;

void ensure(bool has_worked) {
  if (!has_worked) fail(Fault::HostFailure, "cannot make a TLS certificate: ", tls_problem());
}

Key new_key() {
  Key key(EVP_EC_gen("P-256"), EVP_PKEY_free);
  ensure(key != nullptr);
  return key;
}

// With no `issuer`, it signs itself. Python refuses a certificate that lacks the key identifiers.
Certificate issue(const Key& key, Extensions extensions, X509* issuer, const Key& issuers_key) {
  Certificate owner(X509_new(), X509_free);
  X509* made = owner.get();
  ensure(made != nullptr);
  const std::string unique = digest_of(random_bytes(16));
  const std::string name =
      cat(issuer != nullptr ? "Cloche proxy " : "Cloche sandbox CA ", unique.substr(0, 16));
  if (issuer == nullptr) issuer = made;
  X509_set_version(made, X509_VERSION_3);
  ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), std::stoull(unique.substr(16, 15), {}, 16));
  X509_gmtime_adj(X509_getm_notBefore(made), -kDay);
  X509_gmtime_adj(X509_getm_notAfter(made), kValidSeconds);
  X509_NAME_add_entry_by_NID(X509_get_subject_name(made), NID_commonName, MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
  X509_set_issuer_name(made, X509_get_subject_name(issuer));
  X509_set_pubkey(made, key.get());
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, made, nullptr, nullptr, 0);
  for (const auto& [kind, value] : extensions) {
    const std::unique_ptr<X509_EXTENSION, decltype(&X509_EXTENSION_free)> extension(
        X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()), X509_EXTENSION_free);
    ensure(extension && X509_add_ext(made, extension.get(), -1) == 1);
  }
  ensure(X509_sign(made, issuers_key.get(), EVP_sha256()) > 0);
  return owner;
}

template <class Write>
std::string pem_from(Write write) {
  const Buffer buffer(BIO_new(BIO_s_mem()), BIO_free);
  ensure(buffer && write(buffer.get()) == 1);
  std::string text(BIO_ctrl_pending(buffer.get()), '\0');
  BIO_read(buffer.get(), text.data(), static_cast<int>(text.size()));
  return text;
}

}  // namespace

CertificateAuthority::CertificateAuthority(const std::string& saved) {
  if (saved.empty()) {
    key_ = new_key();
    certificate_ = issue(key_,
                         {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                          {NID_key_usage, "critical,keyCertSign"},
                          {NID_subject_key_identifier, "hash"}},
                         nullptr, key_);
    return;
  }
  const Buffer buffer(BIO_new_mem_buf(saved.data(), static_cast<int>(saved.size())), BIO_free);
  certificate_.reset(PEM_read_bio_X509(buffer.get(), nullptr, nullptr, nullptr), X509_free);
  key_.reset(PEM_read_bio_PrivateKey(buffer.get(), nullptr, nullptr, nullptr), EVP_PKEY_free);
  ensure(certificate_ && key_);
}

std::string CertificateAuthority::certificate() const {
  return pem_from([this](BIO* out) { return PEM_write_bio_X509(out, certificate_.get()); });
}

std::string CertificateAuthority::saved() const {
  return certificate() + pem_from([this](BIO* out) {
           return PEM_write_bio_PrivateKey(out, key_.get(), nullptr, nullptr, 0, nullptr, nullptr);
         });
}

TlsContext CertificateAuthority::server_tls_for(const std::string& host) {
  if (const auto found = issued_.find(host); found != issued_.end()) return found->second;
  if (!server_key_) server_key_ = new_key();
  const bool is_address = host.find(':') != std::string::npos ||
                          host.find_first_not_of("0123456789.") == std::string::npos;
  const Certificate certificate =
      issue(server_key_,
            {{NID_subject_alt_name, cat(is_address ? "IP:" : "DNS:", host)},
             {NID_key_usage, "critical,digitalSignature"},
             {NID_ext_key_usage, "serverAuth"},
             {NID_subject_key_identifier, "hash"},
             {NID_authority_key_identifier, "keyid"}},
            certificate_.get(), key_);
  TlsContext context = server_tls({});
  ensure(SSL_CTX_use_cert_and_key(context.get(), certificate.get(), server_key_.get(), nullptr,
                                  1) == 1);
  if (issued_.size() == kMostIssued) issued_.clear();
  return issued_[host] = context;
}

}  // namespace cloche::http
