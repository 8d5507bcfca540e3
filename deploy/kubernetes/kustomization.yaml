apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

# The Secret named "tapcast" is yours to create: see docs/deployment.md.
namespace: tapcast
resources:
  - tapcast.yaml
  - router.yaml
  - redis.yaml

configMapGenerator:
  - name: router
    files: [nginx.conf]

images:
  # Build the image, push it to your own registry, and name it here.
  - name: tapcast
    newName: registry.invalid/tapcast
    newTag: 0.3.0
