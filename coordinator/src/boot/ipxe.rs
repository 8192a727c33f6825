//! iPXE scripts. Nothing that a machine claims about itself goes into them.

use super::image::Image;

/// Leaving with an error makes the firmware try its next boot device, so a coordinator that is
/// down keeps no installed machine from booting.
const ASK: &str = "chain --replace --autofree /ipxe?mac=${netX/mac:hexhyp}&serial=${serial:uristring}&arch=${buildarch} || exit 1\n";
const TRY_DISK: &str = "iseq ${platform} pcbios && sanboot --no-describe --drive 0x80 ||\n";

pub fn entry() -> String {
    format!("#!ipxe\n{ASK}")
}

pub fn disk() -> String {
    format!(
        "#!ipxe\necho Drover: this machine is installed, and boots from its disk\n{TRY_DISK}exit 1\n"
    )
}

/// A machine that waits may have a system that Drover knows nothing about. A BIOS can try that and
/// come back. UEFI cannot, so it gets its turn after five minutes.
pub fn wait(try_disk: bool) -> String {
    let disk = format!(
        "{TRY_DISK}inc drover-tries\niseq ${{platform}} efi && iseq ${{drover-tries}} 30 && exit 1 ||\n"
    );
    let disk = if try_disk { &disk } else { "" };
    format!("#!ipxe\necho Drover: waiting. Run drover nodes to see why\n{disk}sleep 10\n{ASK}")
}

/// `nocloud-net` is the name that every release of cloud-init takes for a seed over HTTP.
pub fn boot(host: &str, image: &Image, seed: &str) -> String {
    let files = format!("http://{host}/images/{}", image.name);
    let arguments = image.arguments.replace("{files}", &files);
    format!(
        "#!ipxe\n\
         kernel {files}/kernel initrd=initrd ds=nocloud-net;s=http://{host}/seed/{seed}/ {arguments}\n\
         initrd {files}/initrd\n\
         boot\n"
    )
}
