"""Every kind of finding that is built in. Rules, symptoms and `verify` steps make their own."""

from stackpin._core.finding import Kind

# The judge's checks of packages.
NO_GPU_CODE = Kind(
    "no-gpu-code", "stack", "A package has neither machine code nor PTX that loads on the GPU."
)
NOT_A_CUDA_BUILD = Kind(
    "not-a-cuda-build",
    "stack",
    "A build is for the CPU or another maker's GPU, or holds no GPU code.",
)
DRIVER_CUDA_MAJOR = Kind(
    "driver-cuda-major", "stack", "The driver is too old for the CUDA major of a build."
)
DRIVER_PTX_ISA = Kind(
    "driver-ptx-isa",
    "stack",
    "The driver must compile a package's PTX for this GPU, and is too old to.",
)
DRIVER_BEFORE_GPU = Kind("driver-before-gpu", "stack", "The driver is older than the GPU.")
DRIVER_AFTER_GPU = Kind("driver-after-gpu", "stack", "The driver's branch has dropped the GPU.")
TRITON_GPU = Kind("triton-gpu", "stack", "The ptxas in triton cannot compile for the GPU.")
TRITON_DRIVER = Kind(
    "triton-driver", "stack", "The ptxas in triton is of a newer CUDA major than the driver."
)
TORCH_ABI = Kind(
    "torch-abi",
    "stack",
    "torch lacks a symbol that an extension needs, or a wheel is named for another torch.",
)
CXX11_ABI = Kind("cxx11-abi", "stack", "An extension and torch use different C++ ABIs.")
CUDA_LIBRARY = Kind(
    "cuda-library",
    "stack",
    "A binary links a CUDA library, and the stack has only another major of it.",
)
GLIBC = Kind("glibc", "stack", "A wheel needs a newer glibc.")
PYTHON = Kind(
    "python",
    "stack",
    "A release has no wheel for the Python, or cannot be imported on it.",
    about_python=True,
)
DECLARED_BOUND = Kind(
    "declared-bound", "stack", "A pin is outside the range that a measured release declares."
)
VERSION_CHECK = Kind(
    "version-check", "stack", "A library tests a dependency's version as it runs, and stops."
)
LOCKSTEP = Kind(
    "lockstep",
    "stack",
    "The parts of one release, such as tensorrt and tensorrt-libs, differ in version.",
)
TWO_PROVIDERS = Kind(
    "two-providers",
    "stack",
    "Two packages install the same module, as triton and triton-nightly do.",
)
SHARED_FILE = Kind(
    "shared-file", "stack", "Two packages install the same file, so one overwrites the other's."
)
YANKED = Kind("yanked", "stack", "A release was withdrawn.")
ENGINE_GUARD = Kind("engine-guard", "stack", "The engine's own start-up check refuses the GPU.")
UNDECLARED_IMPORT = Kind(
    "undeclared-import",
    "stack",
    "A release imports a package that it does not declare and that the input lacks.",
)
MISSING_NAME = Kind(
    "missing-name",
    "stack",
    "A package uses a name that this version of a dependency, or of itself, lacks.",
)
CHANGED_SIGNATURE = Kind(
    "changed-signature", "stack", "A package and its dependency disagree on a call's arguments."
)
MOVED_IMPORT = Kind(
    "moved-import",
    "stack",
    "A package tries an import that older releases of a dependency met, and this one does not.",
)
LATER_CAP = Kind(
    "later-cap", "stack", "A package's next releases cap a dependency below this version."
)
CUDA_TOOLKIT = Kind(
    "cuda-toolkit", "stack", "Kernels are compiled at run time, and the toolkit may not do that."
)
C_COMPILER = Kind("c-compiler", "stack", "Triton needs a C compiler, and the image has none.")
SYSTEM_LIBRARY = Kind(
    "system-library", "stack", "A package loads a library of the system that the image lacks."
)
NVCC_PARTS = Kind(
    "nvcc-parts", "stack", "The lock's nvcc packages are of another CUDA release than its headers."
)
LAUNCH_FLAG = Kind("launch-flag", "stack", "The release refuses a launch flag, or its value.")
MODEL_REPOSITORY = Kind(
    "model-repository", "stack", "The server is started without the model repository that it needs."
)
LIKELY_FAILS = Kind(
    "likely-fails",
    "stack",
    "The matrix lacks a release, and its neighbours fail on this GPU or driver.",
)
UNMEASURED = Kind(
    "unmeasured", "stack", "The matrix lacks this release or variant of a GPU package."
)
UNJUDGED_WHEEL = Kind(
    "unjudged-wheel", "stack", "A wheel may hold GPU code, and it could not be read or judged."
)
OWN_BUILD = Kind("own-build", "stack", "A package was built from source, or for an NGC image.")
NO_GPU = Kind("no-gpu", "stack", "No GPU is given, so only the checks that need none ran.")
IMPLIED_PINS = Kind(
    "implied-pins", "stack", "Versions that the input leaves out were inferred from exact pins."
)
LOOSE_RANGE = Kind(
    "loose-range", "stack", "A range was judged at the newest release that an installer would pick."
)

# The judge's checks of a model.
MODEL_ARCHITECTURE = Kind(
    "model-architecture", "stack", "The engine's release does not list the model's architecture."
)
MODEL_CONFIG = Kind(
    "model-config",
    "stack",
    "The engine or transformers cannot read the model's config, or import its code.",
)
MODEL_QUANTIZATION = Kind(
    "model-quantization",
    "stack",
    "The engine lacks the checkpoint's quantisation, or the GPU cannot run it.",
)
MODEL_PACKAGE = Kind("model-package", "stack", "The model needs a package that the stack lacks.")
MODEL_DTYPE = Kind("model-dtype", "stack", "No dtype suits the model, the engine and the GPU.")
MODEL_ATTENTION = Kind(
    "model-attention", "stack", "No attention backend takes the model's heads on this GPU."
)
MODEL_FLAGS = Kind("model-flags", "stack", "The model needs a launch flag, or cannot take one.")
MODEL_CONTEXT = Kind("model-context", "stack", "The context is longer than the model's own.")
MODEL_SPLIT = Kind("model-split", "stack", "The model cannot be split over this many cards.")
MODEL_MEMORY = Kind(
    "model-memory", "stack", "How the model's memory adds up, or that it does not fit the cards."
)
MODEL_UNJUDGED = Kind(
    "model-unjudged", "stack", "Something about the model could not be read or judged."
)

# Container images.
IMAGE_UNKNOWN = Kind(
    "image-unknown",
    "image",
    "No source lists the tag, or it moves (`latest`), or there is only a digest. "
    "A note if its name says enough to judge it.",
)
IMAGE_DRIVER = Kind(
    "image-driver", "image", "The driver is too old for the image's CUDA, or does not run the GPU."
)
IMAGE_FORWARD_COMPATIBILITY = Kind(
    "image-forward-compatibility",
    "image",
    "The image runs on this driver only by forward compatibility.",
)
IMAGE_GPU = Kind(
    "image-gpu",
    "image",
    "The vendor does not support the image on the GPU, or its CUDA cannot compile for it.",
)
IMAGE_CPU = Kind("image-cpu", "image", "The image is built for another CPU.")
IMAGE_MUSL = Kind("image-musl", "image", "The image has no glibc for the wheels.")
IMAGE_MISMATCH = Kind(
    "image-mismatch",
    "image",
    "A TensorRT-LLM or TensorRT pin, a built engine or a serving script differs from the image's.",
)
IMAGE_CONTENTS = Kind("image-contents", "image", "No source says which release the image holds.")
IMAGE_RETIRED = Kind(
    "image-retired", "image", "The image gets no more updates, and its publisher may delete it."
)
IMAGE_DELETED = Kind("image-deleted", "image", "The registry no longer has a listed tag.")
NO_IMAGE = Kind("no-image", "image", "No listed image holds what was asked for.")

# Reading the user's files.
UNREAD_INPUT = Kind(
    "unread-input",
    "input",
    "The input installs something that it does not show, such as a checkout.",
)
UNKNOWN_GPU = Kind("unknown-gpu", "input", "A dump names a GPU that the matrix cannot identify.")
CONFLICTING_PINS = Kind(
    "conflicting-pins",
    "input",
    "One install asks for two versions of a package, or for an empty range.",
)
BUILD_ISOLATION = Kind(
    "build-isolation", "input", "A package imports torch as it is built, and its build has none."
)
OTHER_PLATFORM = Kind(
    "other-platform", "input", "The input is not for the target's Python, CPU or system."
)

# Making a lock.
CONFLICT = Kind("conflict", "resolve", "No version of a package meets all the bounds on it.")
NEEDS_OVERRIDE = Kind(
    "needs-override", "resolve", "A release works only if a bound that it declares is overridden."
)
NOT_ON_INDEX = Kind(
    "not-on-index", "resolve", "The index lacks a package or release that is needed."
)
UNUSABLE = Kind(
    "unusable",
    "resolve",
    "The releases in range are yanked, have no fitting file, or fail on the target.",
)
LATE_PATCH = Kind(
    "late-patch", "resolve", "A release needs a later patch release of the Python than its first."
)
HELD_BACK = Kind(
    "held-back", "resolve", "A package that was asked for is not at its newest release."
)
UNKNOWN_EXTRA = Kind(
    "unknown-extra", "resolve", "A release has no extra of the name that was asked for."
)
IGNORED_SETTING = Kind(
    "ignored-setting", "resolve", "The project has a setting that the lock does not follow."
)
NAMESAKE = Kind("namesake", "resolve", "Two indexes hold different packages under one name.")
UNUSED_UPGRADE = Kind(
    "unused-upgrade", "resolve", "`-P` names a package that is absent, or already at its newest."
)
SDIST = Kind("sdist", "resolve", "No wheel fits, so the installer builds a package from source.")
SOURCE_BUILD = Kind(
    "source-build", "resolve", "A package is compiled against torch, so it is installed after it."
)
STUB = Kind(
    "stub", "resolve", "The index has only a stub that downloads the real wheel from its vendor."
)
SIGNED_URL = Kind(
    "signed-url", "resolve", "A URL is locked without its query, which may be a secret."
)
LATER_THAN_ENGINE = Kind(
    "later-than-engine", "resolve", "Some packages are newer than the engine release."
)
NO_UPLOAD_TIMES = Kind(
    "no-upload-times",
    "resolve",
    "The index gives no dates, or its own, so packages may be much newer than the engine.",
)
OLD_STACK = Kind(
    "old-stack", "resolve", "The engine is over a year old, and may lack security fixes."
)
PROJECT_LEFT_OUT = Kind(
    "project-left-out", "resolve", "The config is in a project whose dependencies it does not lock."
)
NOT_HASHED = Kind(
    "not-hashed", "resolve", "Beside a folder or a repository, pip accepts no `--hash` in the file."
)
NEEDS_NO_DEPS = Kind(
    "needs-no-deps", "resolve", "A folder or repository asks for another address than the lock's."
)
BUILD_NEEDS = Kind(
    "build-needs", "resolve", "The Dockerfile installs from a place that a build may not reach."
)
DEPLOYMENT = Kind(
    "deployment",
    "resolve",
    "What a serving script rests on, or why none was written for this release and model.",
)
STALE_MATRIX = Kind("stale-matrix", "resolve", "The matrix is over two weeks old.")

# Repairing a file.
NOT_FIXED = Kind(
    "not-fixed", "fix", "Why `fix` could not clear an error, or could not write a change."
)
LEFT_OVER = Kind(
    "left-over", "fix", "Nothing needs a pin any more, and the file does not say why it is there."
)
REPLACES_IMAGE = Kind(
    "replaces-image", "fix", "After the repair, an install replaces a package of the base image."
)
NEW_LAUNCH = Kind("new-launch", "fix", "The repaired stack must be started with other flags.")
OTHER_PYTHON = Kind("other-python", "fix", "The repair holds on only some of a project's Pythons.")
FIX_THE_SOURCE = Kind(
    "fix-the-source", "fix", "A moved pin comes from another file, which may undo the change."
)

# Advisories. Only `audit`, `fix --security` and `resolve --advisories` look for them.
ADVISORY = Kind("advisory", "audit", "A release has a known vulnerability.")
NOT_AUDITED = Kind("not-audited", "audit", "A range, a URL or a private package was not looked up.")
UNREADABLE_ADVISORY = Kind(
    "unreadable-advisory", "audit", "A record could not be read, and may hide an advisory."
)
UNUSED_IGNORE = Kind("unused-ignore", "audit", "`--ignore` names an id that nothing has.")

# Reading a log.
UNRECOGNISED = Kind("unrecognised", "diagnose", "The log holds no error that stackpin knows.")
UNDECIDED = Kind(
    "undecided", "diagnose", "The error has several known causes, and the log does not say which."
)
RULED_OUT = Kind(
    "ruled-out", "diagnose", "The error is known, but from other versions than the log shows."
)

# No version of any package clears these.
BEYOND_VERSIONS = (
    DRIVER_BEFORE_GPU,
    DRIVER_AFTER_GPU,
    MODEL_MEMORY,
    MODEL_SPLIT,
    MODEL_CONTEXT,
    MODEL_FLAGS,
)

BUILT_IN = tuple(kind for kind in list(globals().values()) if isinstance(kind, Kind))
JUDGE_IDS = frozenset(kind.id for kind in BUILT_IN if kind.category in ("stack", "image"))
