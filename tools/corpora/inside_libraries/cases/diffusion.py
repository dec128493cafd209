"""The pipelines and models of diffusers."""

from cases import faults
from cases.kit import add, fixed, numbers, wave

PICTURE = wave(1, 3, 8, 8)
ONE_BLOCK = {"block_out_channels": (8,), "norm_num_groups": 4}


def build_unet(inner_down_block="DownBlock2D", inner_up_block="UpBlock2D"):
    import diffusers

    unet = diffusers.UNet2DModel(
        sample_size=8,
        block_out_channels=(8, 8),
        layers_per_block=1,
        norm_num_groups=4,
        down_block_types=("DownBlock2D", inner_down_block),
        up_block_types=(inner_up_block, "UpBlock2D"),
    )
    return fixed(unet)


def save_pipeline(path):
    import diffusers

    diffusers.DDPMPipeline(build_unet(), diffusers.DDPMScheduler()).save_pretrained(path)


def use_pipeline(path):
    import diffusers

    return numbers(diffusers.DiffusionPipeline.from_pretrained(path).unet(PICTURE, 1).sample)


def save_latent_pipeline(path):
    import diffusers

    vqvae = fixed(diffusers.VQModel(num_vq_embeddings=8, **ONE_BLOCK))
    unet = build_unet("AttnDownBlock2D", "AttnUpBlock2D")
    scheduler = diffusers.DDIMScheduler(beta_schedule="scaled_linear")
    diffusers.LDMPipeline(vqvae, unet, scheduler).save_pretrained(path)


def use_latent_pipeline(path):
    import diffusers

    pipeline = diffusers.DiffusionPipeline.from_pretrained(path)
    decoded = pipeline.vqvae.decoder(pipeline.unet(PICTURE, 1).sample)
    return numbers(decoded * pipeline.scheduler.alphas_cumprod[200])


def save_autoencoder(path):
    import diffusers

    fixed(diffusers.AutoencoderKL(sample_size=8, **ONE_BLOCK)).save_pretrained(path)


def use_autoencoder(path):
    import diffusers

    return numbers(diffusers.AutoencoderKL.from_pretrained(path)(PICTURE).sample)


def folder(name, save, use, fault=None):
    add(name, "diffusers", "diffusers", save, use, fault=fault)


folder("diffusion", save_pipeline, use_pipeline)
folder("latent_diffusion", save_latent_pipeline, use_latent_pipeline)
folder("autoencoder", save_autoencoder, use_autoencoder)
folder("fault_diffusion_part", save_pipeline, use_pipeline, faults.remove("scheduler/*.json"))
