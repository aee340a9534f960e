// `cloche image`

#include <boost/json/array.hpp>

#include "api/specs.h"
#include "base/hash.h"
#include "cli/commands.h"
#include "cli/run/downloads.h"
#include "image/export.h"
#include "image/inventory.h"
#include "image/reference.h"
#include "packages/importer.h"

namespace cloche::cli {
namespace {

boost::json::object describe_image(const image::Library::Item& item) {
  boost::json::value packages;
  if (item.bytes && fs::exists(item.folder / "inventory")) {  // Else it is damaged.
    auto& list = packages.emplace_array();
    const Fd inventory = open_file(item.folder / "inventory", O_RDONLY);
    for (const auto& [kind, name, version] : image::packages_in(inventory.get()))
      list.emplace_back(boost::json::object{{"kind", kind}, {"name", name}, {"version", version}});
  }
  return {{"name", item.name},
          {"origin", item.origin},
          {"built", item.bytes.has_value()},
          {"bytes", item.bytes.value_or(0)},
          {"packages", std::move(packages)}};
}

// None of these commands starts a sandbox.
class ImageCommand {
 public:
  explicit ImageCommand(const Context& context)
      : context_(context),
        arguments_(context.arguments),
        progress_(context.console.progress()),
        helper_(sealed_file("cloche-jail", context.assets.at("cloche-jail"))),
        library_(context.config.images, context.assets, helper_.get(), progress_) {}

  Task<int> run() {
    const Verb verb = arguments_.verb;
    if (verb == Verb::ImageList) list();
    if (verb == Verb::ImageRemove) library_.remove(arguments_.subject);
    if (verb == Verb::ImageBuild) co_await build();
    if (verb == Verb::ImageExport) co_await give();
    if (verb == Verb::ImageImport) co_await take();
    if (verb == Verb::ImagePull) co_await pull();
    co_return 0;
  }

 private:
  void list() {
    if (arguments_.json) {
      boost::json::array all;
      for (const auto& item : library_.list()) all.emplace_back(describe_image(item));
      return Console::print_json(all);
    }
    Console::print("NAME                       SIZE  ORIGIN");
    for (const auto& item : library_.list()) {
      const std::string size = item.bytes ? cat(*item.bytes / kMiB, " MB") : "not built";
      const std::string gap(std::max<ssize_t>(31 - std::ssize(item.name + size), 1), ' ');
      Console::print(cat(item.name, gap, size, "  ", item.origin));
    }
  }

  // The name is checked before any slow work.
  [[nodiscard]] std::string name_for(const std::string& source) const {
    std::string name = fs::path(source).filename();
    for (const std::string_view ending : {".gz", ".zst", ".tgz", ".tar", ".oci", ".toml"}) {
      if (name.ends_with(ending)) name.resize(name.size() - ending.size());
    }
    name = arguments_.name.value_or(name);
    try {
      image::Library::check_name(name);
    } catch (const Error& error) {
      if (arguments_.name) throw;
      refuse(error.what(), " (with --name)");
    }
    return name;
  }

  void announce(const std::string& name) const {
    progress_(cat("the image is ready; use it with --image ", name));
  }

  Task<> build() {
    const std::string& recipe = arguments_.subject;
    if (!image::is_recipe(recipe))
      refuse(quote(recipe), " is not a recipe; give a file that ends in .toml");
    const bool is_kept = !image::is_shipped(recipe) || arguments_.name;
    const std::string name = is_kept ? name_for(recipe) : recipe;
    const store::Entry image = co_await library_.obtain(recipe);
    const std::string origin = "built from " + printable(recipe);
    const store::Names names = image::Recipe().files();
    if (is_kept) co_await library_.keep(name, origin, files_to_keep(image, names));
    announce(name);
  }

  Task<> give() {
    const fs::path path = arguments_.destination;
    if (arguments_.as_assets && arguments_.subject != "default")
      refuse("--assets is for the default image; export others without it");
    if (arguments_.as_assets) check_writable(path, "the folder");
    const store::Entry image = co_await library_.obtain(arguments_.subject);
    progress_("compressing the image");
    if (arguments_.as_assets) {
      fs::create_directories(path);
      const image::Release release = library_.release_for(image::own_architecture());
      const fs::path list = co_await image::write_release(release, image, path);
      co_return Console::print(cat(digest_of(read_file(list)), "  ", list));
    }
    const std::string checksum = co_await image::export_image(library_.cache(), image, path);
    Console::print(cat(checksum, "  ", path));
  }

  Task<> take() {
    const std::string& path = arguments_.subject;
    if (image::is_recipe_file(path)) refuse(quote(path), " is a recipe; use `cloche image build`");
    const std::string name = name_for(path);
    const Fd archive(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (!archive)
      refuse("cannot read ", quote(path), ": ", describe_errno(errno), "; check the path");
    if (!S_ISREG(status_of(archive.get()).st_mode))
      refuse(quote(path), " is not a file; save the image as a tar archive");
    co_await keep(name, archive.get(), quote(path));
  }

  Task<> pull() {
    const std::string& url = arguments_.subject;
    if (image::is_reference(url)) co_return co_await pull_from_registry();
    const std::string shown = store::redacted_url(url);
    const std::string checksum = lowercase(arguments_.sha256.value_or(""));
    if (!url.starts_with("https://") && !url.starts_with("http://") && !url.starts_with("file://"))
      refuse(quote(shown), " is not a URL; for a container, write docker://NAME");
    if (!is_digest(checksum))
      refuse("--sha256 needs the file's 64 hexadecimal digits; `cloche image export` prints them");
    const std::string name = name_for(shown);
    if (context_.config.images.offline)
      fail(Fault::AssetNotFound, "`offline` is set, so ", shown, " is not fetched; unset it");
    progress_("downloading " + shown);
    const Fd archive = co_await store::download(library_.cache(), url, "check the URL");
    co_await store::verify(archive.get(), checksum, shown, "check --sha256, and pull it again");
    co_await keep(name, archive.get(), shown);
  }

  Task<> keep(std::string name, int archive, std::string label) {
    store::Files files = co_await image::read_exported(library_.cache(), archive, label);
    if (files.empty()) files = co_await importer().convert(archive, label, progress_);
    co_await library_.keep(name, "imported from " + label, std::move(files));
    announce(name);
  }

  // It is kept under its own reference, unless it is given a name.
  Task<> pull_from_registry() {
    const std::string& reference = arguments_.subject;
    if (arguments_.sha256) refuse("--sha256 is for a file; write docker://NAME@sha256:DIGEST");
    if (arguments_.name) image::Library::check_name(*arguments_.name);
    const std::string name = arguments_.name.value_or(reference);
    store::Files files = co_await importer().pull(reference, 0, progress_);
    const std::string origin = arguments_.name ? "pulled from " + reference : "pulled";
    co_await library_.keep(name, origin, std::move(files));
    announce(name);
  }

  ImageImporter& importer() {
    jail_.emplace(helper_.get(), context_.config.vmm_user);
    return importer_.emplace(library_, Installer(library_, *jail_, context_.assets, helper_.get()));
  }

  const Context& context_;
  const Arguments& arguments_;
  Progress progress_;
  Fd helper_;
  image::Library library_;
  std::optional<jail::Jail> jail_;
  std::optional<ImageImporter> importer_;
};

}  // namespace

int manage_images(const Context& context) {
  ImageCommand command(context);
  Latch stop;
  return run_interruptibly(command.run(), stop);
}

}  // namespace cloche::cli
