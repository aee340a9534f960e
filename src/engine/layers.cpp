#include "engine/layers.h"

#include "base/hash.h"
#include "jail/capacity.h"

namespace cloche {
namespace {

constexpr Duration kRegistryRest = 15min;  // After a failure that an older layer covers for.
// For the installer, and for a sandbox that builds while the installer waits.
constexpr int64_t kInstallerMb = 2048;
constexpr uint32_t kInstallerTasks = 1024;

struct Pins {
  static Pins in(int file) {
    const std::string text = read_at(file, 0, kKiB);
    return {numeric_field(text, "time "), std::string(field(text, "resolution "))};
  }
  [[nodiscard]] image::Files files() const {
    image::Files files;
    const std::string text = cat("time ", time, "\nresolution ", resolution, '\n');
    write_all((files["pins"] = memory_file("pins")).get(), text, "to memory");
    return files;
  }

  uint64_t time = 0;
  std::string resolution;
};

// Takes the one file that a script leaves.
class Harvest : public Streams, wire::ArchiveVisitor {
 public:
  explicit Harvest(const fs::path& path) : file_(open_file(path, O_WRONLY | O_CREAT | O_TRUNC)) {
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

// One request's way to its layer.
class Layers::Search {
 public:
  Search(Layers& layers, const Request& request, const Hardware& hardware, Progress progress)
      : layers_(layers),
        cache_(layers.library_.cache()),
        shared_(layers.library_.shared()),
        request_(request),
        image_(hardware.image),
        lacks_avx2_(hardware.backend->lacks_avx2()),
        progress_(std::move(progress)),
        base_(cat(image_.id(), name_of(request.registry()), layers.toolbox_.version(),
                  lacks_avx2_ ? "" : "avx2")) {
    for (auto& spec : request.specs()) {
      is_pinned_ = is_pinned_ && spec.is_pinned;
      specs_.push_back(std::move(spec.text));
    }
    key_ = {"pins", base_ + join(specs_, "\n"), printable(join(specs_, ", "), 120)};
  }

  Task<image::Entry> run(std::vector<std::string>& warnings) {
    const image::Build choose = [this] { return this->choose(); };
    const auto will_do = [this](const image::Entry& entry) {
      const Pins pins = Pins::in(entry.file("pins"));
      layer_ = cache_.find(key_of_layer(resolution_ = pins.resolution));
      return layer_ && (is_recent(pins) || is_offline() || cache_.is_put_off(key_.name()));
    };
    std::optional<image::Entry> pins;
    try {
      pins = co_await cache_.obtain(key_, choose, will_do);
    } catch (const Error& error) {
      if (error.fault() != Fault::PackageFailed || !layer_) throw;
      cache_.put_off(key_.name(), kRegistryRest);
      warnings.push_back(cat("the packages are of an earlier resolution: ", error.what()));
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
  [[nodiscard]] image::Key key_of_layer(const std::string& resolution) const {
    return {"layer", base_ + resolution, key_.label};
  }

  // True if it is in the cache or the bucket.
  Task<bool> find_layer(std::string resolution) {
    const image::Key key = key_of_layer(resolution_ = std::move(resolution));
    auto layer = cache_.find(key);
    if (!layer) {
      const image::Names names = {"layer"};
      image::Files files = co_await shared_.fetch(key, names);
      if (files.empty()) co_return false;
      layer = co_await cache_.put(key, std::move(files));
    }
    layer_ = std::move(layer);
    co_return true;
  }

  Task<image::Files> choose() {
    if (is_offline()) {
      fail(Fault::AssetNotFound, "the packages ", key_.label,
           " are not in the cache, and `offline` ",
           "is set; run `cloche prefetch` with them once without it");
    }
    const image::Names names = {"pins"};
    const image::Files theirs = co_await shared_.fetch(key_, names);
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
    image::Errand errand{.task = std::string(name_of(request_.registry())),
                         .subjects = specs_,
                         .extra_ca = config.network.extra_ca,
                         .largest_mb = config.packages.max_layer_mb,
                         .lacks_avx2 = lacks_avx2_};
    errand.budget = {kInstallerMb * kMiB, static_cast<uint32_t>(jail::host_capacity().cpus * 1000),
                     kInstallerTasks};
    errand.is_known = [this](const std::string& chosen) { return find_layer(digest_of(chosen)); };
    errand.run_in_vm = [this](const fs::path& folder) {
      return layers_.run_script(request_, folder);
    };
    if (request_.registry() == wire::Registry::PyPi)
      errand.probe = co_await layers_.probe(request_, image_);
    image::Files files;
    files["layer"] = co_await layers_.toolbox_.run(errand, progress_);
    is_installed_ = status_of(files["layer"].get()).st_size > 0;
    if (is_installed_) layer_ = co_await cache_.put(key_of_layer(resolution_), std::move(files));
  }

  Layers& layers_;
  image::Store& cache_;
  image::SharedCache& shared_;
  const Request& request_;
  const image::Entry& image_;
  bool lacks_avx2_;
  Progress progress_;
  std::string base_;
  std::vector<std::string> specs_;
  bool is_pinned_ = true;
  image::Key key_;

  std::string resolution_;
  std::optional<image::Entry> layer_;
  bool is_resolved_ = false, is_installed_ = false;  // By this search.
};

Task<image::Entry> Layers::obtain(const Request& request, const Hardware& hardware,
                                  Progress progress, std::vector<std::string>& warnings) {
  Search search(*this, request, hardware, std::move(progress));
  co_return co_await search.run(warnings);
}

Task<const image::Roster*> Layers::roster_of(wire::Registry registry) {
  if (!rosters_.contains(registry)) {
    const Config::Packages& settings = config_.packages;
    std::string popular;
    if (settings.allow_popular) {
      const image::Entry usual = co_await library_.obtain("default");
      popular = read_all(reopen(usual.file(cat("popular-", name_of(registry)))).get());
    }
    rosters_.try_emplace(
        registry, registry, popular,
        registry == wire::Registry::PyPi ? settings.allowed_pypi : settings.allowed_npm);
  }
  co_return &rosters_.at(registry);
}

Task<> Layers::check_names(const Request& request) {
  if (!request.validate_packages) co_return;
  const image::Roster* roster = co_await roster_of(request.registry());
  for (const auto& spec : request.specs()) {
    if (roster->has(spec.name)) continue;
    std::string refusal = roster->refusal_of(spec.name, config_.ceilings.allow_unlisted);
    const image::Roster* npm = co_await roster_of(wire::Registry::Npm);
    if (npm->has(spec.name)) refusal += ". For npm's package of that name, choose the language js";
    fail(Fault::PackageNotAllowed, refusal);
  }
}

// An imported image is not trusted, so its Python is asked only inside a sandbox.
Task<std::string> Layers::probe(const Request& request, const image::Entry& image) {
  const Request question{.code = std::string(toolbox_.probe()),
                         .timeout = 300,
                         .image = request.image,
                         .backend = request.backend,
                         .require = request.require};
  const std::string matter = cat("probe ", image.id(), question.code);
  std::string answer = library_.cache().recall(matter);
  if (!answer.empty()) co_return answer;
  Streams silence;
  const Result result = co_await runner_(question, silence);
  answer = result.out.bytes();
  if (result.ok()) library_.cache().remember(matter, answer);
  co_return answer;
}

Task<bool> Layers::run_script(const Request& request, fs::path folder) {
  // A package's code is never given the host's own kernel.
  const std::string& named = request.backend.empty() ? config_.backend : request.backend;
  const Request script{.code = "exec 2>&1\n" + read_file(folder / "script"),
                       .language = Language::Shell,
                       .files = {{folder / "in.tar", "in.tar"}},
                       .download = {"out.tar"},
                       .timeout = 3000,
                       .memory_mb = kInstallerMb,
                       .disk_mb = 8192,
                       .image = request.image,
                       .backend = named == "container" ? std::string(kAutoBackend) : named,
                       .require = request.require,
                       .cold = true};
  Harvest harvest(folder / "out.tar");
  const Result result = co_await runner_(script, harvest);
  write_file(folder / "log", cat(result.out.bytes(), '\n', result.reason));
  co_return result.ok() && harvest.is_whole;
}

}  // namespace cloche
