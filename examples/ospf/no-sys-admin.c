/* FRR does not start without CAP_SYS_ADMIN, which no container gets. It needs that only to enter other network
 * namespaces, so this leaves it out of what FRR asks for. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/capability.h>

int cap_set_proc(cap_t wanted)
{
    int (*real)(cap_t) = dlsym(RTLD_NEXT, "cap_set_proc");
    cap_value_t unwanted = CAP_SYS_ADMIN;
    cap_set_flag(wanted, CAP_PERMITTED, 1, &unwanted, CAP_CLEAR);
    cap_set_flag(wanted, CAP_EFFECTIVE, 1, &unwanted, CAP_CLEAR);
    return real(wanted);
}
