; What Rust cannot yet say for amdgcn: arguments passed by value, LDS, and fences narrower than the system.
; The image build links this with amdgcn.rs, which checks the sizes written here, and inlines across the two.

target datalayout = "DATA_LAYOUT"
target triple = "amdgcn-amd-amdhsa"

@scratch = internal addrspace(3) global [40960 x i8] poison, align 16
@votes = internal addrspace(3) global [16 x i8] poison, align 16

declare hidden void @rccl_run_body(i64)
declare hidden void @rccl_stage_body(i64)

define protected amdgpu_kernel void @rccl_run(ptr addrspace(4) byref([128 x i64]) align 8 %argument) #0 !reqd_work_group_size !0 {
  %at = ptrtoint ptr addrspace(4) %argument to i64
  call void @rccl_run_body(i64 %at) #1
  ret void
}

define protected amdgpu_kernel void @rccl_stage(ptr addrspace(4) byref([500 x i64]) align 8 %argument) #0 !reqd_work_group_size !0 {
  %at = ptrtoint ptr addrspace(4) %argument to i64
  call void @rccl_stage_body(i64 %at) #1
  ret void
}

; Opaque, or all that follows from it would be computed once and kept in registers.
define hidden i32 @rccl_lane() #1 {
  %lane = call i32 @llvm.amdgcn.workitem.id.x()
  %opaque = call i32 asm sideeffect "", "=v,0"(i32 %lane)
  ret i32 %opaque
}

define hidden ptr @rccl_scratch() #1 {
  ret ptr addrspacecast (ptr addrspace(3) @scratch to ptr)
}

define hidden ptr @rccl_votes() #1 {
  ret ptr addrspacecast (ptr addrspace(3) @votes to ptr)
}

define hidden void @rccl_release_to_block() #1 {
  fence syncscope("workgroup") release
  ret void
}

define hidden void @rccl_acquire_from_block() #1 {
  fence syncscope("workgroup") acquire
  ret void
}

attributes #0 = { convergent nounwind "amdgpu-flat-work-group-size"="512,512" "uniform-work-group-size"="true" }
attributes #1 = { alwaysinline convergent nounwind }

!0 = !{i32 512, i32 1, i32 1}
