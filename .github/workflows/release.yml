# A tag such as v0.1.0 makes a release: binaries, .deb files, both images and the chart, for amd64 and arm64.
name: release
on:
  push:
    tags: ["v[0-9]*"]
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: The tag, the crate and the chart have one version
        run: |
          grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          for key in version appVersion; do grep -qx "$key: ${GITHUB_REF_NAME#v}" packaging/chart/Chart.yaml; done
      - run: cargo test --locked
      - run: packaging/check-installs --debug

  build:
    needs: check
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
        env: {TOKEN: "${{ github.token }}"}
      - name: Build and push the images
        run: |
          for target in minimal standard; do
            image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$target-$ARCH
            docker build --file packaging/Containerfile --target "$target" --tag "$image" .
            docker run --rm --read-only "$image" --version
            docker push "$image"
          done
          docker cp "$(docker create "$image"):/usr/local/bin/belay" .
      - name: Package the same binary
        run: |
          packaging/deb/build belay dist
          tar -czf "dist/belay-${GITHUB_REF_NAME#v}-linux-$ARCH.tar.gz" belay LICENSE
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.arch }}", path: dist}

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Join the architectures
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker buildx imagetools create --tag "$image" "$image"-standard-{amd64,arm64}
          docker buildx imagetools create --tag "$image-minimal" "$image"-minimal-{amd64,arm64}
      - name: Publish
        run: |
          sed -i "s|repository: \"\"|repository: ghcr.io/${GITHUB_REPOSITORY,,}|" packaging/chart/values.yaml
          helm package packaging/chart --destination dist
          (cd dist && sha256sum -- * > ../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --prerelease="${{ contains(github.ref_name, '-') }}" --generate-notes dist/* SHA256SUMS
