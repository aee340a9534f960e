#include "packages/layers.h"

#include "base/hash.h"
#include "jail/capacity.h"

namespace cloche {
namespace {

constexpr Duration kRegistryRetryDelay = 15min;  // An older layer serves meanwhile.
// For the installer, and for a sandbox that builds while the installer waits.
constexpr int64_t kInstallerMb = 2048;
constexpr uint32_t kInstallerTasks = 1024;

struct Pins {
  static Pins in(int file) {
    const std::string text = read_at(file, 0, kKiB);
    return {numeric_field(text, "time "), std::string(field(text, "resolution "))};
  }
  [[nodiscard]] store::Files files() const {
    store::Files files;
    const std::string text = cat("time ", time, "\nresolution ", resolution, '\n');
    write_all((files["pins"] = memory_file("pins")).get(), text, "to memory");
    return files;
  }

  uint64_t time = 0;
  std::string resolution;
};

// Receives the one file that a script leaves.
class FileReceiver : public Streams, wire::ArchiveVisitor {
 public:
  explicit FileReceiver(const fs::path& path)
      : file_(open_file(path, O_WRONLY | O_CREAT | O_TRUNC)) {
    check(fchmod(file_.get(), 0644), "share a file with the installer");
  }
  wire::ArchiveVisitor& downloads() override { return *this; }

  bool is_whole = false;

 private:
  void begin(const wire::Entry& /*entry*/) override { is_whole = false; }
  void content(std::string_view bytes) override { write_all(file_.get(), bytes, "to the cache"); }
  void end() override { is_whole = true; }

  Fd file_;
};

}  // namespace

// The state of one request while its layer is looked up or installed.
class PackageLayers::Search {
 public:
  Search(PackageLayers& layers, const SandboxSpec& spec, const Hardware& hardware,
         Progress progress)
      : layers_(layers),
        cache_(layers.library_.cache()),
        shared_(layers.library_.shared()),
        spec_(spec),
        image_(hardware.image),
        lacks_avx2_(hardware.backend->lacks_avx2()),
        progress_(std::move(progress)),
        base_(cat(image_.id(), name_of(spec.registry()), layers.installer_.version(),
                  lacks_avx2_ ? "" : "avx2")) {
    for (auto& package : spec.parsed_packages()) {
      is_pinned_ = is_pinned_ && package.is_pinned;
      packages_.push_back(std::move(package.text));
    }
    key_ = {"pins", base_ + join(packages_, "\n"), printable(join(packages_, ", "), 120)};
  }

  Task<store::Entry> run(std::vector<Warning>& warnings) {
    const store::Build choose = [this] { return this->choose(); };
    const auto is_acceptable = [this](const store::Entry& entry) {
      const Pins pins = Pins::in(entry.file("pins"));
      layer_ = cache_.find(key_of_layer(resolution_ = pins.resolution));
      return layer_ && (is_recent(pins) || is_offline() || cache_.is_deferred(key_.name()));
    };
    std::optional<store::Entry> pins;
    try {
      pins = co_await cache_.obtain(key_, choose, is_acceptable);
    } catch (const Error& error) {
      if (error.fault() != Fault::PackageFailed || !layer_) throw;
      cache_.defer(key_.name(), kRegistryRetryDelay);
      warnings.push_back({WarningCode::OldPackages,
                          cat("the packages are of an earlier resolution: ", error.what()),
                          error.what()});
    }
    if (!layer_) fail(Fault::HostFailure, "the cache was changed while in use; try again");
    if (pins) {
      co_await shared_.share(key_of_layer(resolution_), *layer_, is_installed_);
      co_await shared_.share(key_, *pins, is_resolved_);
    }
    co_return std::move(*layer_);
  }

 private:
  [[nodiscard]] bool is_offline() const { return layers_.config_.images.offline; }
  [[nodiscard]] bool is_recent(const Pins& pins) const {
    const auto age = std::time(nullptr) - static_cast<time_t>(pins.time);
    return is_pinned_ || std::abs(age) < layers_.config_.packages.resolve_seconds;
  }
  [[nodiscard]] store::Key key_of_layer(const std::string& resolution) const {
    return {"layer", base_ + resolution, key_.label};
  }

  // True if it is in the cache or the bucket.
  Task<bool> find_layer(std::string resolution) {
    const store::Key key = key_of_layer(resolution_ = std::move(resolution));
    auto layer = cache_.find(key);
    if (!layer) {
      const store::Names names = {"layer"};
      store::Files files = co_await shared_.fetch(key, names);
      if (files.empty()) co_return false;
      layer = co_await cache_.put(key, std::move(files));
    }
    layer_ = std::move(layer);
    co_return true;
  }

  Task<store::Files> choose() {
    if (is_offline()) {
      fail(Fault::AssetNotFound, "the packages ", key_.label,
           " are not in the cache, and `offline` ",
           "is set; run `cloche prefetch` with them once without it");
    }
    const store::Names names = {"pins"};
    const store::Files theirs = co_await shared_.fetch(key_, names);
    if (!theirs.empty()) {
      const Pins pins = Pins::in(theirs.at("pins").get());
      bool is_usable = is_recent(pins);
      if (is_usable) is_usable = co_await find_layer(pins.resolution);
      if (is_usable) co_return pins.files();
    }
    co_await install();
    is_resolved_ = true;
    co_return Pins{static_cast<uint64_t>(std::time(nullptr)), resolution_}.files();
  }

  Task<> install() {
    std::shared_ptr<void> reservation;
    if (layers_.reserve_) reservation = co_await layers_.reserve_(kInstallerMb);
    progress_("resolving " + key_.label);
    const Config& config = layers_.config_;
    InstallJob job{.task = std::string(name_of(spec_.registry())),
                   .subjects = packages_,
                   .extra_ca = config.network.extra_ca,
                   .largest_mb = config.packages.max_layer_mb,
                   .lacks_avx2 = lacks_avx2_};
    job.limits = {kInstallerMb * kMiB, static_cast<uint32_t>(jail::host_capacity().cpus * 1000),
                  kInstallerTasks};
    job.is_known = [this](const std::string& chosen) { return find_layer(digest_of(chosen)); };
    job.run_in_sandbox = [this](const fs::path& folder) {
      return layers_.run_script(spec_, folder);
    };
    if (spec_.registry() == wire::Registry::PyPi) job.probe = co_await layers_.probe(spec_, image_);
    store::Files files;
    files["layer"] = co_await layers_.installer_.run(job, progress_);
    is_installed_ = status_of(files["layer"].get()).st_size > 0;
    if (is_installed_) layer_ = co_await cache_.put(key_of_layer(resolution_), std::move(files));
  }

  PackageLayers& layers_;
  store::Store& cache_;
  store::SharedCache& shared_;
  const SandboxSpec& spec_;
  const store::Entry& image_;
  bool lacks_avx2_;
  Progress progress_;
  std::string base_;
  std::vector<std::string> packages_;
  bool is_pinned_ = true;
  store::Key key_;

  std::string resolution_;
  std::optional<store::Entry> layer_;
  bool is_resolved_ = false, is_installed_ = false;  // By this search.
};

Task<store::Entry> PackageLayers::obtain(const SandboxSpec& spec, const Hardware& hardware,
                                         Progress progress, std::vector<Warning>& warnings) {
  Search search(*this, spec, hardware, std::move(progress));
  co_return co_await search.run(warnings);
}

Task<const PackageAllowlist*> PackageLayers::allowlist_of(wire::Registry registry) {
  if (!allowlists_.contains(registry)) {
    const Config::Packages& settings = config_.packages;
    std::string popular;
    if (settings.allow_popular) {
      const store::Entry usual = co_await library_.obtain("default");
      popular = read_all(reopen(usual.file(cat("popular-", name_of(registry)))).get());
    }
    allowlists_.try_emplace(
        registry, registry, popular,
        registry == wire::Registry::PyPi ? settings.allowed_pypi : settings.allowed_npm);
  }
  co_return &allowlists_.at(registry);
}

Task<> PackageLayers::check_names(const SandboxSpec& spec) {
  if (!spec.validate_packages) co_return;
  const PackageAllowlist* allowlist = co_await allowlist_of(spec.registry());
  for (const auto& package : spec.parsed_packages()) {
    if (allowlist->has(package.name)) continue;
    std::string refusal = allowlist->refusal_of(package.name, config_.ceilings.allow_unlisted);
    const PackageAllowlist* npm = co_await allowlist_of(wire::Registry::Npm);
    if (npm->has(package.name))
      refusal += ". For npm's package of that name, choose the language js";
    fail(Fault::PackageNotAllowed, refusal);
  }
}

// An imported image is not trusted, so its Python is asked only inside a sandbox.
Task<std::string> PackageLayers::probe(const SandboxSpec& spec, const store::Entry& image) {
  const RunSpec question{
      .sandbox = {.image = spec.image, .backend = spec.backend, .require = spec.require},
      .exec = {.code = std::string(installer_.probe()), .timeout = 300}};
  const std::string topic = cat("probe ", image.id(), question.exec.code);
  std::string answer = library_.cache().recall(topic);
  if (!answer.empty()) co_return answer;
  Streams silence;
  const Result result = co_await runner_(question, silence);
  answer = result.out.bytes();
  if (result.ok()) library_.cache().remember(topic, answer);
  co_return answer;
}

Task<bool> PackageLayers::run_script(const SandboxSpec& spec, fs::path folder) {
  // A package's code is never given the host's own kernel.
  const std::string& named = spec.backend.empty() ? config_.backend : spec.backend;
  const RunSpec script{
      .sandbox = {.language = Language::Shell,
                  .memory_mb = kInstallerMb,
                  .disk_mb = 8192,
                  .image = spec.image,
                  .backend = named == "container" ? std::string(kAutoBackend) : named,
                  .require = spec.require,
                  .cold = true},
      .exec = {.code = "exec 2>&1\n" + read_file(folder / "script"), .timeout = 3000},
      .files = {.uploads = {{folder / "in.tar", "in.tar"}}, .downloads = {"out.tar"}}};
  FileReceiver receiver(folder / "out.tar");
  const Result result = co_await runner_(script, receiver);
  write_file(folder / "log", cat(result.out.bytes(), '\n', result.reason));
  co_return result.ok() && receiver.is_whole;
}

}  // namespace cloche
