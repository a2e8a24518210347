"""Working out where a call to a cloud goes, and with which credentials."""

from whorl.core.errors import MissingKey
from whorl.models import variables
from whorl.models.clouds.libraries import Library
from whorl.models.clouds.sign_in import SignIns, require
from whorl.models.providers import Provider
from whorl.models.spec import Cloud, CloudAccess

LIBRARIES: dict[Cloud, Library] = {
    "bedrock": "aws",
    "bedrock-mantle": "aws",
    "vertex": "google",
    "foundry": "azure",
    "azure": "azure",
}


def check(cloud: Cloud, provider: Provider, model_id: str, signs_in: bool) -> CloudAccess:
    """Return what the variables alone say. Raises `UsageError` if one is wrong, or if an extra is missing."""
    library = LIBRARIES[cloud]
    env = provider.env
    if signs_in or library == "aws":  # botocore also reads Bedrock's stream, and the profile's region
        require(library, provider.name)
    if library == "aws":
        return CloudAccess(cloud, variables.aws_region(env))
    if cloud == "vertex":
        region = variables.vertex_region(env, model_id)
        return CloudAccess(cloud, region, variables.vertex_project(env, model_id))
    return CloudAccess(cloud)


async def complete(known: CloudAccess, url: str, sign_ins: SignIns, signs_in: bool) -> CloudAccess:
    """Sign in if need be, and take from the library what the variables left out."""
    library = LIBRARIES[known.name]
    found = await sign_ins.credentials(library) if signs_in else None
    region = known.region
    if library == "aws" and not region and (signs_in or "{region}" in url):
        region = found.region if found else await sign_ins.aws_region()
        if not region:
            raise MissingKey("Bedrock needs a region. Set AWS_REGION, or give your AWS profile one.")
    project = known.project or (found.project if found else "")
    if library == "google" and not project:
        raise MissingKey("Vertex needs a project. Set ANTHROPIC_VERTEX_PROJECT_ID or GOOGLE_CLOUD_PROJECT.")
    return CloudAccess(known.name, region, project, found)
