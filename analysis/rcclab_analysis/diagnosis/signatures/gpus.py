"""Signatures of the GPU's driver, runtime and libraries."""

from rcclab_analysis.diagnosis.signatures.base import CRASH, HINT, ROOT, Signature

_NO_KERNEL = (
    "A library has no kernels for this GPU. Compare the architecture that rocminfo or nvidia-smi gives with those of "
    "the image and the build (GPU_TARGETS, PYTORCH_ROCM_ARCH), and unset HSA_OVERRIDE_GFX_VERSION."
)
_NO_AMD_GPU = (
    "The program found no usable AMD GPU. Pass /dev/kfd and /dev/dri into the container with the video and render "
    "groups, and check the job's GPU request and HIP_VISIBLE_DEVICES."
)
_NO_NVIDIA_GPU = (
    "The program found no usable NVIDIA GPU. Start the container with --gpus all (Apptainer: --nv), check the job's "
    "GPU request and CUDA_VISIBLE_DEVICES, and that nvidia-smi shows a driver new enough for the image's CUDA. On AMD "
    "GPUs, this means that a CUDA build was installed in place of the ROCm one."
)
_RUNTIME = r"(?i:(cuda|hip|rocm)( (driver|runtime))? (error|failure))"
_XLA_BACKS_OFF = r"failed to allocate \S+ \(\d+ bytes\) from device"
"""XLA's allocator then asks for less, and raises RESOURCE_EXHAUSTED if nothing is enough."""

# fmt: off
SOURCES = {
    "the amdgpu and NVIDIA kernel drivers": (
        Signature("gpu-fault", ROOT, ("amdgpu",),
                  r"uncorrectable hardware error(?!s detected)|[1-9]\d* (new )?uncorrectable hardware errors"
                  r"|page fault \(src_id|GPU reset(\(\d+\))? (begin|failed)|ring \S+ timeout|MES failed to"
                  r"|qcm fence wait loop timeout|[Ff]ailed to evict process queues|poison is (created|consumed)"
                  r"|device lost from bus|HIQ MQD's queue_doorbell|Queue preemption failed"
                  r"|GPU Recovery Failed|Fatal error during GPU init|ASIC reset failed",
                  "[81.5] amdgpu 0000:05:00.0: amdgpu: GPU reset begin!"),
        # Xid 45 follows any killed process, and 63 and 92 report memory errors that were corrected.
        Signature("gpu-fault", ROOT, ("NVRM: Xid ", "fallen off the bus", "GPU is lost", "SXid ("),
                  r"NVRM: Xid (?!\S+ (45|63|92),)|fallen off|is lost|SXid .{0,60}, Fatal",
                  "[81.5] NVRM: Xid (PCI:0000:05:00): 79, pid=7"),
    ),
    "the ROCm runtime and libraries": (
        Signature("hsa-out-of-resources", ROOT, ("HSA_STATUS_ERROR_OUT_OF_RESOURCES",), "",
                  "Callback: Queue 0x7f Aborting with error : HSA_STATUS_ERROR_OUT_OF_RESOURCES: Code: 0x1008"),
        Signature("gpu-fault", ROOT, ("NoBinaryForGpu", "NO_BINARY_FOR_GPU", "nvalidDeviceFunction", "hipError_t(",
                                      "invalid device function", "no kernel image is", "kernel image is invalid",
                                      "HSA_STATUS_ERROR_INVALID_", "rocBLAS error", "unsupported toolchain",
                                      "shared object initialization failed", "Error: Attempting to use hipBLASLt"),
                  r"(?i)BinaryForGpu|BINARY_FOR_GPU|invalid ?device ?function|kernel image is|hipError_t\((98|20[09])\)"
                  r"|INVALID_(ISA|CODE_OBJECT)|rocBLAS error: (Cannot read|Could not init)|toolchain|object init"
                  r"|Attempting to use hipBLASLt",
                  "rocBLAS error: Cannot read TensileLibrary.dat: No such file or directory for GPU arch : gfx950",
                  advice=_NO_KERNEL),
        # Unlike rocBLAS, hipBLASLt does not abort, and its caller may use another library.
        Signature("gpu-fault", HINT, ("rocblaslt error: ",), r"error: (Cannot read|Could not load)",
                  "rocblaslt error: Could not load TensileLibrary_lazy_gfx950.dat", advice=_NO_KERNEL, may_end=True),
        Signature("gpu-fault", ROOT, ("Memory access fault", "Memory critical error", "HW Exception", "GPU Hang",
                                      "Memory Fault Error", "HSA_STATUS_ERROR", "inactivated due to async"),
                  r"by GPU|by agent|GPU Hang|Memory Fault Error|due to async|borting with error"
                  r"|HSA_STATUS_ERROR_(MEMORY_|EXCEPTION|ILLEGAL_|FATAL|OUT_OF_REGISTERS)",
                  "HW Exception by GPU node-2 (Agent handle: 0x55) reason :ECC"),
        Signature("no-gpu", ROOT, ("No HIP GPUs", "no ROCm-capable", "NoDevice", "ROCk module is NOT", "open /dev/kfd",
                                   "call to hipInit", "hipError_t(100)"),
                  r"HIP GPUs are|ROCm-capable|(hipError|HIP_ERROR_)NoDevice|is NOT|Unable to open /dev/kfd"
                  r"|ailed call to hipInit|hipError_t",
                  "hipGetDeviceCount: no ROCm-capable device is detected", advice=_NO_AMD_GPU),
    ),
    "the HIP and CUDA runtimes": (
        Signature("device-oom", ROOT, ("out of memory", "OutOfMemory", "OUT_OF_MEMORY", "ALLOC_FAILED", "hipError_t(2)",
                                       "ErrorMemoryAllocation"),
                  rf"^(?!.*{_XLA_BACKS_OFF}).*({_RUNTIME}:?( \S+){{0,3}}:? '?out of memory|\[(cuda|hip)\]: out of m"
                  r"|(?i:(cuda|hip|rocm) out of memory)|OutOfMemoryError|ErrorOutOfMemory|_STATUS_ALLOC_FAILED"
                  r"|ERROR_OUT_OF_MEMORY|hipError_t\(2\)|ErrorMemoryAllocation|HIP_ERROR_OutOfMemory)",
                  "RuntimeError: HIP driver error: out of memory"),
        Signature("device-oom", HINT, ("bytes) from device",), _XLA_BACKS_OFF,
                  "failed to allocate 2.00GiB (2147483648 bytes) from device: HIP_ERROR_OutOfMemory", may_end=True),
        Signature("gpu-fault", ROOT, ("an illegal ", "unspecified launch failure", "uncorrectable ", "launch timed out",
                                      "misaligned address", "Invalid access of peer", "hardware stack error"),
                  r"was encountered|launch failure|uncorrectable (ECC|NVLink) error|out and was terminated"
                  r"|(error|failure).{0,40}(misaligned address|Invalid access of peer|hardware stack error)",
                  "RuntimeError: HIP error: unspecified launch failure"),
        Signature("gpu-fault", ROOT, ("_ERROR_", "hipError", "cudaError"),
                  r"(CUDA|ROCM)_ERROR_(ILLEGAL_|LAUNCH_(FAILED|TIMEOUT)|ECC_UNC|MISAL|NVLINK_UNC|HARDWARE_)"
                  r"|(hipError|cudaError|HIP_ERROR_)(IllegalAddress|LaunchFailure|ECC(Not|Unc))"
                  r"|hipError_t\((214|700|702|719)\)",
                  "INTERNAL: could not synchronize: hipError_t(700)"),
        Signature("gpu-fault", ROOT, ("unknown error", "busy or unavailable", "system not yet initialized"),
                  _RUNTIME + r".{0,60}(unknown error|busy or unavailable|system not yet)",
                  "RuntimeError: HIP error: unknown error"),
        Signature("no-gpu", ROOT, ("No CUDA GPUs", "no CUDA-capable", "Found no NVIDIA", "CUDA driver version is",
                                   "driver on your system is too old", "library version mismatch"),
                  r"CUDA GPUs are|CUDA-capable|NVIDIA driver|is insufficient|Driver/library",
                  "RuntimeError: Found no NVIDIA driver on your system.", advice=_NO_NVIDIA_GPU),
        Signature("no-gpu", ROOT, ("invalid device ordinal", "no GPUs found", "driver version is insufficient"),
                  r"(?i)(error|failure).{0,200}invalid device ordinal|no GPUs found|is insufficient",
                  "RuntimeError: HIP error: invalid device ordinal"),
        Signature("unknown", CRASH, ("rocBLAS error", "MIOpen Error", "Hip error: ", "Cannot create GlobalVar",
                                     "Cannot find Symbol with name"), "",
                  "MIOpen Error: conv.cpp:7: no suitable algorithm was found"),
        Signature("unknown", HINT, ("HIP error", "CUDA error", "Cuda error", "hipError", "cudaError"),
                  r"(HIP|CUDA|Cuda) error(:| \d| at )|(failed|returned).{0,20}(hip|cuda)Error",
                  "reduce.cpp:7: HIP error: invalid resource handle", may_end=True),
    ),
}
# fmt: on
